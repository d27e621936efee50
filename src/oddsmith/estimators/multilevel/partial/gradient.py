"""The log-likelihood ψ(v*) - log det(-∇²ψ(v*)) / 2, with its exact derivatives.

Hold Ω = (-∇²ψ)⁻¹ still. The log-likelihood then has the derivatives of ψ + trace(Ω ∇²ψ) / 2 + λ'∇ψ, where the
multiplier λ = Ω ∇(ψ + trace(Ω ∇²ψ) / 2) allows for the movement of v*. One reverse pass over the nodes takes the
first two terms and yields λ, and a second takes the third.

Every term is a posterior mean E[f], whose derivative is E[df] + Cov(f, dh) for the log integrand h. A pass
carries two coefficients inwards from level to level: that of dh at each node, and that of the score's change.
The rows turn them into derivatives in the effects, which go outwards again. Names that begin with `in_` are
derivatives of the log-likelihood.
"""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel import loops
from oddsmith.estimators.multilevel.cholesky import Cholesky
from oddsmith.estimators.multilevel.laplace import Integral, trace_gradient
from oddsmith.estimators.multilevel.modes import Mode
from oddsmith.estimators.multilevel.partial.nodes import LevelNodes
from oddsmith.estimators.multilevel.partial.outer import OuterDensity, OuterPoint
from oddsmith.estimators.multilevel.partial.posterior import LevelPosterior, Posterior
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.model.blocks import Model


def partial_integral(shard: Shard, model: Model, mode: Mode, points: tuple[int, ...]) -> Integral | None:
    """With these numbers of `points` for the first groupings. None means that ψ has no maximum to be found."""
    density = OuterDensity(shard, model, mode, points)
    if (maximum := density.maximum()) is None:
        return None
    point, factor = maximum
    totals = _Totals(shard, mode)
    covariance = _covariance(density, factor)
    variances = totals.add_curvature_terms(density, point, covariance)

    in_outer = -point.effects
    for posterior in point.posteriors or density.posteriors(point.effects):
        trace = _TraceTerms.of(posterior, covariance, variances[:, :, posterior.nodes.batch.rows])
        in_outer += totals.add_pass(posterior, _Coefficients.of_value(len(in_outer)), trace)
    multiplier = factor.solve(in_outer)
    for posterior in point.posteriors or density.posteriors(point.effects):
        totals.add_pass(posterior, _Coefficients.of_score(multiplier), None)

    inner = density.division.inner
    log_scales = -np.log(mode.factor.values[shard.pattern.starts[:inner]]).sum()
    # The last term takes the value the rest of the way to the exact maximum.
    value = point.value + log_scales - factor.half_log_determinant + point.score @ multiplier
    for nodes in density.nodes:
        for level in nodes.levels:
            totals.through_nodes(level)
    in_root = np.tensordot(shard.design, totals.in_loadings, ([0, 2], [0, 2]))
    return Integral(
        value, totals.in_eta, totals.in_mode, mode.factor.reverse(-totals.in_factor, inner), in_root
    )


def _covariance(density: OuterDensity, factor: Cholesky) -> Array:
    """Ω on the shard's pattern, extended to the inner effects as they follow the outer ones."""
    covariance = np.zeros(density.shard.pattern.entries)
    covariance[density.division.outer_entries] = factor.selected_inverse()
    for batch in density.nodes:
        for nodes in reversed(batch.levels):
            level = nodes.level
            product = level.block_products(covariance, nodes.regression)
            covariance[level.cross_index] = -product
            covariance[level.block_index] = level.summed_outer_products(nodes.regression, product)
    return covariance


@dataclass(frozen=True, eq=False)
class _Coefficients:
    """At each node, what multiplies a change of each group's `log_integrand`, and of the local `score`."""

    log_integrand: Array
    score: Array

    @classmethod
    def of_value(cls, outer: int) -> "_Coefficients":
        """Those of ψ."""
        return cls(np.ones((1, 1)), np.zeros((outer, 1)))

    @classmethod
    def of_score(cls, multiplier: Array) -> "_Coefficients":
        """Those of λ'∇ψ."""
        return cls(np.zeros((1, 1)), multiplier[:, None])

    def inwards(self, posterior: LevelPosterior, trace: "_Coefficients | None") -> "_Coefficients":
        """A level's coefficients, from these of the one that encloses it. `trace` is the level's own addition."""
        nodes = posterior.nodes
        level = nodes.level
        of_mean_score = self.score[nodes.link.neighbours.rows, :, None]
        covariation = nodes.split(level.by_group.times(nodes.split(posterior.deviations) * of_mean_score))
        log_integrand = posterior.shares * (self.log_integrand[nodes.link.groups.rows, :, None] + covariation)
        log_integrand = log_integrand.reshape(level.groups, -1)
        score = (posterior.shares[level.group_of_neighbour] * of_mean_score).reshape(
            posterior.deviations.shape
        )
        if trace is not None:
            log_integrand += trace.log_integrand
            score += trace.score
        return _Coefficients(log_integrand, nodes.expanded(score))


@dataclass(frozen=True, eq=False)
class _TraceTerms:
    """What trace(Ω ∇²ψ) / 2 adds to each level's coefficients, and directly to the derivative in eta."""

    levels: list[_Coefficients]
    in_eta: Array

    @classmethod
    def of(cls, posterior: Posterior, covariance: Array, variances: Array) -> "_TraceTerms":
        """The term is E[(r - E[r])' Ω (r - E[r]) - Σ trace(V W)] / 2, for the rows' `variances` V = AΩA'."""
        loaded = len(variances)
        eta = posterior.eta
        by_row = np.einsum("kmi,kmij->ij", -variances / 2, posterior.curvature[:loaded, :loaded])
        terms = posterior.nodes.batch.by_group.times(by_row)
        levels = []
        for level_posterior, weights in zip(posterior.levels, posterior.weights, strict=True):
            nodes = level_posterior.nodes
            level = nodes.level
            product = level.block_products(covariance, level_posterior.deviations)
            terms += level.by_group.times(product * level_posterior.deviations) / 2
            means = np.einsum("gej,gej->ge", nodes.split(terms), level_posterior.shares)
            nodes.split(terms)[:] -= means[:, :, None]
            levels.append(_Coefficients(weights * terms, weights[level.group_of_neighbour] * product))
            terms = nodes.link.groups.times(means)

        rows = posterior.rows
        weighted = (variances[..., None] * posterior.row_weights).reshape(loaded, loaded, -1)
        in_eta = trace_gradient(
            rows.model, lambda at: rows.derivatives(at)[2], eta.reshape(len(eta), -1), weighted
        )
        return cls(levels, in_eta.reshape(eta.shape))


class _Totals:
    """A shard's derivatives, as the passes add to them."""

    def __init__(self, shard: Shard, mode: Mode) -> None:
        self.shard = shard
        self.mode = mode
        self.in_eta = np.zeros(mode.eta.shape)
        self.in_loadings = np.zeros(mode.loadings.shape)
        self.in_mode = np.zeros(shard.size)
        self.in_factor = np.zeros(shard.pattern.entries)
        self.in_nodes: dict[LevelNodes, _NodeDerivatives] = {}

    def add_curvature_terms(self, density: OuterDensity, point: OuterPoint, covariance: Array) -> Array:
        """Add the derivatives of -trace(Ω E[R]) / 2 in A and B with E[W] held still, and return AΩA'."""
        shard = self.shard
        for batch, couplings in zip(density.nodes, point.couplings, strict=True):
            for nodes, coupling in zip(batch.levels, couplings, strict=True):
                in_regression = nodes.level.block_products(covariance, coupling)
                self.in_nodes[nodes] = _NodeDerivatives(np.zeros(nodes.offsets.shape), in_regression)
        halved = covariance.copy()
        halved[shard.pattern.diagonal] /= 2
        loadings = self.mode.loadings
        with_effects, variances = loops.row_covariances(loadings, halved, shard.pair_index, shard.run_bounds)
        loaded = len(loadings)
        self.in_loadings -= np.einsum("kmi,mei->kei", point.mean_curvature[:loaded, :loaded], with_effects)
        return variances

    def add_pass(self, posterior: Posterior, outermost: _Coefficients, trace: _TraceTerms | None) -> Array:
        """Add one batch's share of a reverse pass, and return its derivative in the outer effects."""
        coefficients = [outermost]
        for index, level in reversed(list(enumerate(posterior.levels))):
            coefficients.insert(0, coefficients[0].inwards(level, trace.levels[index] if trace else None))
        in_local = self._add_rows(posterior, coefficients[0], trace)
        for level, level_coefficients in zip(posterior.levels, coefficients, strict=False):
            in_local = self._add_level(level, level_coefficients, in_local)
        return in_local[:, 0]

    def _add_rows(
        self, posterior: Posterior, coefficients: _Coefficients, trace: _TraceTerms | None
    ) -> Array:
        """The rows add l to the log integrand and A'g to the score. Returns the derivative in the local vector."""
        batch = posterior.nodes.batch
        loadings = posterior.nodes.loadings
        loaded = len(self.in_loadings)
        count = posterior.eta.shape[2]
        in_eta = posterior.gradient * coefficients.log_integrand[batch.by_group.rows]
        for predictor, in_gradient in enumerate(
            loadings.times(coefficients.score).reshape(loaded, -1, count)
        ):
            in_eta -= posterior.curvature[:, predictor] * in_gradient
        if trace is not None:
            in_eta += trace.in_eta
        self.in_eta[:, batch.rows] += in_eta @ np.ones(count)

        in_loaded = in_eta[:loaded].reshape(-1, count)
        in_values = loadings.gradient(in_loaded, posterior.levels[0].effects)
        in_values += loadings.gradient(posterior.gradient[:loaded].reshape(-1, count), coefficients.score)
        self.in_loadings[:, :, batch.rows] += in_values.reshape(loaded, *batch.slots.shape)
        return loadings.transposed_times(in_loaded)

    def _add_level(self, posterior: LevelPosterior, coefficients: _Coefficients, in_local: Array) -> Array:
        """The prior adds -u'u / 2 and -u. Returns the derivative in the next level's local vector."""
        nodes = posterior.nodes
        level = nodes.level
        own = slice(level.own_size)
        neighbours = slice(level.own_size, None)
        in_own = in_local[own]
        in_own -= np.repeat(coefficients.log_integrand, level.width, axis=0) * posterior.effects[own]
        in_own -= coefficients.score[own]

        totals = self.in_nodes[nodes]
        totals.in_offsets += nodes.split(in_own).sum(axis=1)
        through_effects = nodes.regression_map.gradient(in_own, posterior.effects[neighbours])
        through_score = nodes.regression_map.gradient(posterior.own_score, coefficients.score[neighbours])
        totals.in_regression -= (through_effects + through_score).reshape(nodes.regression.shape)
        return nodes.link.neighbours.times(nodes.reduced(nodes.split(in_local) @ np.ones(nodes.count)))

    def through_nodes(self, nodes: LevelNodes) -> None:
        """Carry a level's derivatives on to the joint mode and its factor.

        With D a group's diagonal block of L and C the block below it, S = D'⁻¹, B' = C S' and c = û + B x̂.
        """
        level = nodes.level
        totals = self.in_nodes[nodes]
        scales = nodes.scales
        in_intercepts = totals.in_offsets.sum(axis=1)
        self.in_mode[level.effects] += in_intercepts
        np.add.at(self.in_mode, level.neighbours, nodes.regression_map.transposed_times(in_intercepts)[:, 0])

        by_neighbour = in_intercepts.reshape(level.groups, -1)[level.group_of_neighbour]
        in_regression = totals.in_regression + by_neighbour * self.mode.effects[level.neighbours, None]
        in_cross = np.einsum("sa,sab->sb", in_regression, scales[level.group_of_neighbour])
        self.in_factor[level.cross_index] = in_cross

        in_scales = (totals.in_offsets @ nodes.nodes.T).reshape(scales.shape)
        in_scales += level.summed_outer_products(in_regression, self.mode.factor.values[level.cross_index])
        in_block = -np.einsum("gab,gcb,gcd->gad", scales, in_scales, scales)
        lower = np.tri(level.width, dtype=bool)
        self.in_factor[level.block_index[:, lower]] = in_block[:, lower]


@dataclass(eq=False)
class _NodeDerivatives:
    """The derivatives in a `LevelNodes`' offsets and regression."""

    in_offsets: Array
    in_regression: Array
