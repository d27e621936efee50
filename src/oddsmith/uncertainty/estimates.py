"""Several estimates together with their joint uncertainty, from which further ones are derived."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.uncertainty.base import Inference, Uncertainty
from oddsmith.uncertainty.covariance import Covariance
from oddsmith.uncertainty.degrees_of_freedom import Constant, DegreesOfFreedom, FReference
from oddsmith.uncertainty.delta_method import DeltaMethod
from oddsmith.uncertainty.quantity import DenseGradient, Difference, Quantity, Scale
from oddsmith.uncertainty.rubin import Pooling, added_covariance


@dataclass(frozen=True, eq=False)
class Estimates:
    """K functions of the P parameters of an `uncertainty`.

    Attributes:
        values: (points, K), at the estimate or at each draw.
        jacobian: (K, P). With draws P is 0.
        undetermined: (K,) Which have no standard error, since they lie at a limit.
    """

    values: Array
    jacobian: Array
    undetermined: Array
    uncertainty: Uncertainty

    def __len__(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, chosen: slice | Array | list[int]) -> "Estimates":
        return Estimates(
            self.values[:, chosen], self.jacobian[chosen], self.undetermined[chosen], self.uncertainty
        )

    def combined(self, weights: Array) -> "Estimates":
        """The linear combinations (q, K). An estimate that is missing spoils only those that use it."""
        from scipy.sparse import csr_array

        sparse = csr_array(weights)
        undetermined = abs(sparse) @ self.undetermined > 0
        return Estimates((sparse @ self.values.T).T, sparse @ self.jacobian, undetermined, self.uncertainty)

    @np.errstate(all="ignore")
    def transformed(self, function: Callable[[Array], Array], slope: Callable[[Array], Array]) -> "Estimates":
        """A `function` of each estimate, whose derivative is `slope`."""
        return replace(
            self, values=function(self.values), jacobian=slope(self.values[0])[:, None] * self.jacobian
        )

    def log(self) -> "Estimates":
        return self.transformed(np.log, np.reciprocal)

    def exp(self) -> "Estimates":
        return self.transformed(np.exp, np.exp)

    @np.errstate(all="ignore")
    def summarise(self, level: float, scale: Scale | None = None, is_skewed: bool = False) -> Inference:
        """Each estimate's error, test and interval. The last two arguments are those of a `Quantity`."""
        quantity = Quantity(
            self.values,
            DenseGradient(self._finite_jacobian),
            scale=scale or Difference(),
            undetermined=self._lacks_error,
            is_skewed=is_skewed,
        )
        return self.uncertainty.summarise(quantity, level)

    @property
    def covariance(self) -> Array:
        """(K, K). It is finite even where an estimate has no error, and has no meaning there."""
        return self.uncertainty.covariance_of(Quantity(self.values, DenseGradient(self._finite_jacobian)))

    @property
    def _lacks_error(self) -> Array:
        return self.undetermined | ~np.isfinite(self.jacobian).all(axis=1) | ~np.isfinite(self.values[0])

    @property
    def _finite_jacobian(self) -> Array:
        return np.where(np.isfinite(self.jacobian), self.jacobian, 0.0)

    def with_added_variance(self, variance: float, df: float) -> "Estimates":
        """A single estimate plus an independent error, whose `variance` is known with `df` degrees of freedom.

        The sum has Satterthwaite's (1946) degrees of freedom. Draws get normal errors, the same on every call.
        """

        def linearised(_: Array) -> "Estimates":
            inference = self.summarise(0.5)
            parts = np.array([inference.std_error[0] ** 2, variance])
            if not parts.sum() > 0:
                return self
            with np.errstate(divide="ignore"):
                total_df = parts.sum() ** 2 / np.sum(parts**2 / np.append(np.asarray(inference.df), df))
            covariance = Covariance(np.array([[parts.sum()]]), "", df=Constant(float(total_df)))
            return Estimates(
                self.values, np.eye(1), self.undetermined, DeltaMethod(self.values[0], covariance)
            )

        def at_each(_: Array) -> "Estimates":
            errors = np.random.default_rng(0).standard_normal(self.values.shape)
            return replace(self, values=self.values + np.sqrt(variance) * (errors - errors.mean()))

        return self.uncertainty.evaluate(linearised=linearised, at_each=at_each)


def pooled(imputations: Sequence[Estimates]) -> Estimates:
    """Rubin's rules for the same estimates from each imputation. Pool on a scale where they are nearly normal.

    The result's parameters are the K estimates themselves, and its uncertainty is a `DeltaMethod`.
    """
    values = np.array([estimates.values[0] for estimates in imputations])
    undetermined = np.any([np.isnan(estimates.summarise(0.5).std_error) for estimates in imputations], axis=0)
    within = np.mean([estimates.covariance for estimates in imputations], axis=0)
    added = added_covariance(np.where(undetermined, 0.0, values))
    pooling = Pooling(len(values), within, added, _CompleteData(tuple(imputations)))
    with np.errstate(invalid="ignore"):
        mean = values.mean(axis=0)
    covariance = Covariance(within + added, "", df=pooling, pooling=pooling)
    return Estimates(mean[None], np.eye(len(mean)), undetermined, DeltaMethod(mean, covariance))


@dataclass(frozen=True, eq=False)
class _CompleteData(DegreesOfFreedom):
    """The mean over the imputations of the degrees of freedom that each gives to combinations of its estimates."""

    imputations: tuple[Estimates, ...]

    def each(self, contrasts: Array) -> Array:
        return np.mean([df.each(contrasts @ jacobian) for df, jacobian in self._parts()], axis=0)

    def joint(self, contrasts: Array) -> FReference:
        return FReference(
            *np.mean([df.joint(contrasts @ jacobian) for df, jacobian in self._parts()], axis=0)
        )

    def _parts(self) -> list[tuple[DegreesOfFreedom, Array]]:
        return [each.uncertainty.for_degrees_of_freedom(each._finite_jacobian) for each in self.imputations]
