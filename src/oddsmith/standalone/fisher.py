"""Fisher's exact test: given both margins, the probability of the tables no likelier than the observed.

The work is bounded by counting steps, never by a clock, so a table gets the same answer on any machine.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from oddsmith.data.columns import Array
from oddsmith.standalone.rows import groups

# NumPy draws hypergeometric numbers only from populations below this.
MAX_TOTAL = 10**9
MAX_STEPS = 6_000_000
MOST_DRAWS, FEWEST_DRAWS = 100_000, 1_000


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

    def spend(self, steps: int) -> None:
        self.left -= int(steps)
        if self.left < 0:
            raise _TooManySteps


def fisher_test(counts: Array) -> Fisher:
    """The two-sided test of an (r, c) table that has no empty row or column."""
    if not np.allclose(counts, np.rint(counts), rtol=0, atol=1e-7):
        return Fisher(np.nan, "needs whole counts")
    if counts.sum() >= MAX_TOTAL:
        return Fisher(np.nan, "too many observations")
    table = np.rint(counts).astype(np.int64)
    if table.size == 4:
        return Fisher(_two_by_two(table), "exact")
    # The number of nodes grows with the product of the row totals, so the lesser margin plays the rows.
    margins = np.sort(table.sum(axis=1)), np.sort(table.sum(axis=0))
    rows, columns = sorted(margins, key=lambda totals: np.log1p(totals[:-1]).sum())
    constant = _log_factorials(rows) + _log_factorials(columns) - gammaln(table.sum() + 1)
    # Tables of equal probability count, so the limit allows for the rounding of the factorials.
    limit = constant - _log_factorials(table.ravel()) + 1e-7 + 2e-15 * gammaln(table.sum() + 1)
    try:
        budget = _Budget()
        return Fisher(min(1.0, _sum_paths(_network(rows, columns, budget), limit, budget)), "exact")
    except _TooManySteps:
        draws = min(MOST_DRAWS, MAX_STEPS // table.size // FEWEST_DRAWS * FEWEST_DRAWS)
        if not draws:
            return Fisher(np.nan, "too many cells")
        as_rare = np.count_nonzero(constant - _simulate(rows, columns, draws) <= limit)
        return Fisher((int(as_rare) + 1) / (draws + 1), f"{draws:,} random tables")


def _log_factorials(counts: Array) -> Array:
    return gammaln(counts + 1).sum(axis=-1)


def _two_by_two(table: Array) -> float:
    """Sums the hypergeometric terms that do not underflow, each from its neighbour."""
    (a, b), (c, d) = table.tolist()
    expected = (a + b) * (a + c) / (a + b + c + d)
    reach = int(40 * min(a + b, c + d, a + c, b + d) ** 0.5) + 1
    first, last = max(0, a - d, int(expected) - reach), min(a + b, a + c, int(expected) + reach)
    if not first <= a <= last:
        return 0.0
    x = np.arange(first, last, dtype=float)
    steps = np.log((a + b - x) * (a + c - x) / ((x + 1) * (d - a + x + 1)))
    logs = np.concatenate([[0.0], np.cumsum(steps)])
    terms = np.exp(logs - logs.max())
    return float(terms[logs <= logs[a - first] + 1e-7].sum() / terms.sum())


def _network(rows: Array, columns: Array, budget: _Budget) -> list[_Stage]:
    """Mehta and Patel's network, in which each table is a path. The last column takes what is left."""
    nodes, stages = rows[None], []
    for total in columns[:-1]:
        source, cells = _fillings(nodes, total, budget)
        left, in_play = nodes[source] - cells, nodes[0].sum()
        ways = _log_factorials(nodes)[source] - _log_factorials(cells) - _log_factorials(left)
        all_ways = gammaln(in_play + 1) - gammaln(total + 1) - gammaln(in_play - total + 1)
        sizes = np.bincount(source)
        left.sort(axis=1)
        firsts, target = groups(left.T)
        stages.append(_Stage(np.cumsum(sizes) - sizes, sizes, target, ways - all_ways))
        nodes = left[firsts]
    return stages


def _fillings(nodes: Array, total: int, budget: _Budget) -> tuple[Array, Array]:
    """Each column of this total that fits within a node: the node's number, and the cells (edges, r)."""
    source, cells = np.arange(len(nodes)), np.empty((len(nodes), 0), np.int64)
    for row in range(nodes.shape[1]):
        needed = total - cells.sum(axis=1)
        least = np.maximum(0, needed - nodes[:, row + 1 :].sum(axis=1)[source])
        sizes = np.minimum(nodes[source, row], needed) - least + 1
        budget.spend(sizes.sum() * (row + 1) // 2)
        parent, cell = _ranges(least, sizes)
        source, cells = source[parent], np.column_stack([cells[parent], cell])
    return source, cells


def _sum_paths(stages: list[_Stage], limit: float, budget: _Budget) -> float:
    """The total probability of the paths whose log probability is at most `limit`.

    A partial path is settled as soon as all its endings, or none, are within the limit. The others
    are merged where they reach one node with one probability.
    """
    bounds = [np.zeros((2, stages[-1].target.max() + 1))]
    for stage in stages[:0:-1]:
        low, high = stage.log_probability + bounds[0][:, stage.target]
        bounds.insert(
            0, np.stack([np.minimum.reduceat(low, stage.starts), np.maximum.reduceat(high, stage.starts)])
        )
    node, past, total = np.zeros(1, np.intp), np.zeros(1), 0.0
    mass: Array = np.ones(1)
    for stage, (rarest, likeliest) in zip(stages[:-1], bounds, strict=False):
        budget.spend(stage.sizes[node].sum())
        path, edge = _ranges(stage.starts[node], stage.sizes[node])
        step = stage.log_probability[edge]
        node, past, mass = stage.target[edge], past[path] + step, mass[path] * np.exp(step)
        within = past + likeliest[node] <= limit
        total += mass[within].sum()
        undecided = np.flatnonzero(~within & (past + rarest[node] <= limit))
        if not len(undecided):
            return float(total)
        firsts, group = groups(np.stack([past[undecided].round(9), node[undecided]]))
        kept = undecided[firsts]
        node, past, mass = node[kept], past[kept], np.bincount(group, mass[undecided])
    return float(total + mass @ _endings(stages[-1], node, limit - past))


def _endings(stage: _Stage, node: Array, room: Array) -> Array:
    """For paths in order of node: the probability of the last edges whose log is at most `room`."""
    nodes, firsts = np.unique(node, return_index=True)
    found = []
    for start, size, rooms in zip(
        stage.starts[nodes], stage.sizes[nodes], np.split(room, firsts[1:]), strict=True
    ):
        logs = np.sort(stage.log_probability[start : start + size])
        found.append(np.concatenate([[0], np.exp(logs).cumsum()])[logs.searchsorted(rooms, "right")])
    return np.concatenate(found)


def _ranges(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """The ranges laid end to end: the range that each value comes from, and the value."""
    parent = np.repeat(np.arange(len(sizes)), sizes)
    return parent, np.arange(len(parent)) + (starts - np.cumsum(sizes) + sizes)[parent]


def _simulate(rows: Array, columns: Array, draws: int) -> Array:
    """The sum of the cells' log factorials in each of `draws` random tables with these margins."""
    generator = np.random.default_rng(0)
    left, sums = np.repeat(rows[:, None], draws, axis=1), np.zeros(draws)
    for total in columns[:-1]:
        needed, below = np.full(draws, total), left.sum(axis=0)
        for row in left:
            below -= row
            cell = generator.hypergeometric(row, below, needed)
            row -= cell
            needed -= cell
            sums += gammaln(cell + 1)
    return sums + _log_factorials(left.T)
