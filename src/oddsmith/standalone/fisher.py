"""Fisher's exact test: given both margins, the probability of the tables no likelier than the observed.

The work is bounded by counting steps, never by a clock, so a table gets the same answer on any machine.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from oddsmith.data.columns import Array
from oddsmith.standalone.rows import distinct_columns

# NumPy draws hypergeometric numbers only from populations below this.
MAX_TOTAL = 10**9
# Each step is an entry of a few arrays, so this bounds both the time and the memory.
MAX_STEPS = 6_000_000
# Random tables, where the exact sum would take more. The most give a p-value of 0.05 an error of 0.0007.
MOST_DRAWS = 100_000
FEWEST_DRAWS = 1_000

# Tables of equal probability count, so log probabilities this close are tied. Large factorials add a rounding
# error in proportion to log n!.
_TIE_TOLERANCE = 1e-7
_FACTORIAL_ROUNDING = 2e-15
# Partial paths are merged if their log probabilities agree to this many decimals, well within a tie.
_MERGING_DECIMALS = 9
# Beyond this many standard deviations a hypergeometric probability underflows.
_UNDERFLOW_SDS = 40


@dataclass(frozen=True)
class Fisher:
    """`p_value` is NaN where there is none. `method` says how it was found, or why it was not."""

    p_value: float
    method: str


@dataclass(frozen=True, eq=False)
class _Stage:
    """Every way to fill one column. Edge e leads from a node to node `target[e]` of the next stage.

    A node is the sorted row totals that are still to be placed. Its edges are the `sizes[node]`
    from `starts[node]` on, and their probabilities add up to one.
    """

    starts: Array
    sizes: Array
    target: Array
    log_probability: Array


class _TooManySteps(Exception):
    pass


class _Budget:
    def __init__(self) -> None:
        self.left = MAX_STEPS

    def require(self, steps: int) -> None:
        if steps > self.left:
            raise _TooManySteps

    def spend(self, steps: int) -> None:
        self.require(steps)
        self.left -= int(steps)


def fisher_test(counts: Array) -> Fisher:
    """The two-sided test of an (r, c) table that has no empty row or column."""
    if counts.sum() >= MAX_TOTAL:
        return Fisher(np.nan, "too many observations")
    table = np.rint(counts).astype(np.int64)
    if table.size == 4:
        return Fisher(_two_by_two(table), "exact")
    # The number of nodes grows with the product of the row totals, so the lesser margin plays the rows.
    margins = np.sort(table.sum(axis=1)), np.sort(table.sum(axis=0))
    rows, columns = sorted(margins, key=lambda totals: np.log1p(totals[:-1]).sum())
    # A table's probability is Π rows! Π columns! / (n! Π cells!).
    log_n_factorial = gammaln(table.sum() + 1)
    log_constant = _log_factorials(rows) + _log_factorials(columns) - log_n_factorial
    log_observed = log_constant - _log_factorials(table.ravel())
    limit = log_observed + _TIE_TOLERANCE + _FACTORIAL_ROUNDING * log_n_factorial
    try:
        budget = _Budget()
        stages = _network(rows, columns, budget)
        return Fisher(min(1.0, _sum_paths(stages, limit, budget)), "exact")
    except _TooManySteps:
        affordable = MAX_STEPS // table.size // FEWEST_DRAWS * FEWEST_DRAWS
        draws = min(MOST_DRAWS, affordable)
        if not draws:
            return Fisher(np.nan, "too many cells")
        as_rare = np.count_nonzero(log_constant - _simulate(rows, columns, draws) <= limit)
        # The observed table counts as one more draw, which keeps the test's size (Hope, 1968).
        return Fisher((int(as_rare) + 1) / (draws + 1), f"{draws:,} random tables")


def _log_factorials(counts: Array) -> Array:
    """The sum of log count! along the last axis. Where the counts repeat, each is worked out once."""
    largest = counts.max()
    logs = gammaln(np.arange(largest + 1) + 1)[counts] if largest < counts.size else gammaln(counts + 1)
    return np.einsum("...i->...", logs)


def _two_by_two(table: Array) -> float:
    """Sums the hypergeometric probabilities of the first cell that do not underflow, each from its neighbour."""
    (a, b), (c, d) = table.tolist()
    expected = int((a + b) * (a + c) / (a + b + c + d))
    # The least margin bounds the variance.
    half_width = int(_UNDERFLOW_SDS * min(a + b, c + d, a + c, b + d) ** 0.5) + 1
    first = max(0, a - d, expected - half_width)
    last = min(a + b, a + c, expected + half_width)
    if not first <= a <= last:
        return 0.0
    x = np.arange(first, last, dtype=float)
    log_ratios = np.log((a + b - x) * (a + c - x) / ((x + 1) * (d - a + x + 1)))
    log_terms = np.concatenate([[0.0], np.cumsum(log_ratios)])
    terms = np.exp(log_terms - log_terms.max())
    as_rare = log_terms <= log_terms[a - first] + _TIE_TOLERANCE
    return float(terms[as_rare].sum() / terms.sum())


def _network(rows: Array, columns: Array, budget: _Budget) -> list[_Stage]:
    """Mehta and Patel's (1983) network, in which each table is a path. The last column takes what is left.

    An edge has the multivariate hypergeometric probability of its column, given the node's row totals.
    """
    nodes = rows[None]
    stages = []
    for done, total in enumerate(columns[:-1], 1):
        before = budget.left
        source, cells = _fillings(nodes, total, budget)
        # The columns ascend, so at least half of those to come cost as much as this one.
        budget.require((before - budget.left) * ((len(columns) - 1 - done) // 2))
        left = nodes[source] - cells
        unplaced = nodes[0].sum()
        log_ways = _log_factorials(nodes)[source] - _log_factorials(cells) - _log_factorials(left)
        log_all_ways = gammaln(unplaced + 1) - gammaln(total + 1) - gammaln(unplaced - total + 1)
        sizes = np.bincount(source)
        left.sort(axis=1)
        firsts, target = distinct_columns(left.T)
        stages.append(_Stage(np.cumsum(sizes) - sizes, sizes, target, log_ways - log_all_ways))
        nodes = left[firsts]
    return stages


def _fillings(nodes: Array, total: int, budget: _Budget) -> tuple[Array, Array]:
    """Each column of this total that fits within a node: the node's number, and the cells (edges, r)."""
    source = np.arange(len(nodes))
    cells = np.empty((len(nodes), 0), np.int64)
    for row in range(nodes.shape[1]):
        needed = total - cells.sum(axis=1)
        least = np.maximum(0, needed - nodes[:, row + 1 :].sum(axis=1)[source])
        sizes = np.minimum(nodes[source, row], needed) - least + 1
        budget.spend(sizes.sum() * (row + 1) // 2)
        parent, cell = _ranges(least, sizes)
        source = source[parent]
        cells = np.column_stack([cells[parent], cell])
    return source, cells


def _ending_bounds(stages: list[_Stage]) -> list[Array]:
    """For the nodes after each stage: the least and greatest log probability of an ending, (2, nodes)."""
    bounds = [np.zeros((2, stages[-1].target.max() + 1))]
    for stage in stages[:0:-1]:
        low, high = stage.log_probability + bounds[0][:, stage.target]
        rarest = np.minimum.reduceat(low, stage.starts)
        likeliest = np.maximum.reduceat(high, stage.starts)
        bounds.insert(0, np.stack([rarest, likeliest]))
    return bounds


def _sum_paths(stages: list[_Stage], limit: float, budget: _Budget) -> float:
    """The total probability of the paths whose log probability is at most `limit`.

    A partial path is settled as soon as all its endings, or none, are within the limit. The others are merged
    where they reach one `node` with one `log_probability`, and their `mass` is the sum of their probabilities.
    """
    node = np.zeros(1, np.intp)
    log_probability = np.zeros(1)
    mass: Array = np.ones(1)
    total = 0.0
    for stage, (rarest, likeliest) in zip(stages[:-1], _ending_bounds(stages), strict=False):
        budget.spend(stage.sizes[node].sum())
        path, edge = _ranges(stage.starts[node], stage.sizes[node])
        step = stage.log_probability[edge]
        node = stage.target[edge]
        log_probability = log_probability[path] + step
        mass = mass[path] * np.exp(step)

        all_within = log_probability + likeliest[node] <= limit
        total += mass[all_within].sum()
        undecided = np.flatnonzero(~all_within & (log_probability + rarest[node] <= limit))
        if not len(undecided):
            return float(total)

        keys = np.stack([log_probability[undecided].round(_MERGING_DECIMALS), node[undecided]])
        firsts, group = distinct_columns(keys)
        node = node[undecided[firsts]]
        log_probability = log_probability[undecided[firsts]]
        mass = np.bincount(group, mass[undecided])
    return float(total + mass @ _ending_probabilities(stages[-1], node, limit - log_probability))


def _ending_probabilities(stage: _Stage, node: Array, limits: Array) -> Array:
    """For paths in order of node: the probability of the last edges whose log is at most the path's limit."""
    nodes, firsts = np.unique(node, return_index=True)
    probabilities = []
    for index, node_limits in zip(nodes, np.split(limits, firsts[1:]), strict=True):
        logs = np.sort(stage.log_probability[stage.starts[index] :][: stage.sizes[index]])
        cumulative = np.concatenate([[0], np.exp(logs).cumsum()])
        probabilities.append(cumulative[logs.searchsorted(node_limits, "right")])
    return np.concatenate(probabilities)


def _ranges(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """The ranges laid end to end: the range that each value comes from, and the value."""
    parent = np.repeat(np.arange(len(sizes)), sizes)
    return parent, np.arange(len(parent)) + (starts - np.cumsum(sizes) + sizes)[parent]


def _simulate(rows: Array, columns: Array, draws: int) -> Array:
    """The sum of the cells' log factorials in each of `draws` random tables with these margins.

    Given the cells before it, each cell is hypergeometric (Patefield, 1981). The seed is fixed.
    """
    generator = np.random.default_rng(0)
    left = np.repeat(rows[:, None], draws, axis=1)
    sums = np.zeros(draws)
    for total in columns[:-1]:
        needed = np.full(draws, total)
        below = left.sum(axis=0)
        for row in left[:-1]:
            below -= row
            cell = generator.hypergeometric(row, below, needed)
            row -= cell
            needed -= cell
            sums += _log_factorials(cell[:, None])
        # The last row takes what the column still needs.
        left[-1] -= needed
        sums += _log_factorials(needed[:, None])
    return sums + _log_factorials(left.T)
