"""Whether the chains have forgotten their common start. Each gives one imputation, so nothing more is needed."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array

# At a lag of a quarter of the rounds. Two chains from one start then end with a correlation of 0.55⁸, under 1%.
MOST_AUTOCORRELATION = 0.55
# In standard errors. Among a hundred quantities that do not drift, one reaches it in about one run of ten.
MOST_DRIFT = 4.0


@dataclass(frozen=True, eq=False)
class Mixing:
    """For each quantity, measured over all the chains in the second half of the rounds.

    Attributes:
        autocorrelation: Between values that are a quarter of the rounds apart.
        drift: The t statistic of the change from the third quarter to the fourth.
    """

    autocorrelation: Array
    drift: Array

    @classmethod
    def of(cls, values: Array) -> "Mixing":
        """From values (chains, rounds, quantities). One that never varies has mixed."""
        chains, rounds, _ = values.shape
        lag = rounds // 4
        deviations = values - values.mean(axis=0)
        later = deviations[:, -2 * lag :]
        earlier = deviations[:, -3 * lag : -lag]
        changes = values[:, -lag:].mean(axis=1) - values[:, -2 * lag : -lag].mean(axis=1)
        varies = np.ptp(values[:, -2 * lag :], axis=(0, 1)) > 0
        with np.errstate(all="ignore"):
            scales = np.sqrt((later**2).sum(axis=(0, 1)) * (earlier**2).sum(axis=(0, 1)))
            autocorrelation = (later * earlier).sum(axis=(0, 1)) / scales
            drift = changes.mean(axis=0) / changes.std(axis=0, ddof=1) * np.sqrt(chains)
        return cls(*(np.where(varies, np.nan_to_num(measure), 0.0) for measure in (autocorrelation, drift)))

    @property
    def mixed(self) -> Array:
        return (self.autocorrelation <= MOST_AUTOCORRELATION) & (np.abs(self.drift) <= MOST_DRIFT)
