"""What the summary of a GEE fit says about its working correlation."""

import pandas as pd

from oddsmith.estimators.gee.working_correlation import WorkingCorrelation
from oddsmith.fitting.fitted import Fitted
from oddsmith.present.document import Grid, amount, number

# A wider matrix would not fit on a line.
_MOST_TIMES_SHOWN = 12


def correlation_frame(correlation: WorkingCorrelation) -> pd.DataFrame:
    labels = list(correlation.labels)
    return pd.DataFrame(correlation.matrix.copy(), pd.Index(labels, name=correlation.axis), labels)


def correlation_facts(correlation: WorkingCorrelation) -> list[tuple[str, str]]:
    sizes = dict.fromkeys([amount(correlation.smallest), amount(correlation.largest)])
    clusters = f"{correlation.clusters:,}, of size {' to '.join(sizes)}"
    return [("Clusters", clusters), ("Working correlation", correlation.description)]


def correlation_grids(correlation: WorkingCorrelation) -> list[Grid]:
    """The matrix, unless one number in the description says it all."""
    if correlation.structure != "unstructured" or len(correlation.labels) > _MOST_TIMES_SHOWN:
        return []
    return [Grid(correlation_frame(correlation).reset_index(allow_duplicates=True), "Working correlation")]


def measures(fitted: Fitted, correlation: WorkingCorrelation) -> list[tuple[str, str]]:
    """A dispersion is shown where the family has none of its own, and the data can show it to differ from 1."""
    traits = fitted.model.distribution.traits
    has_dispersion = (traits.fixed_variance or traits.quasi_likelihood) and not traits.working_variance
    return [
        ("QIC", number(fitted.qic, 2)),
        *[("Dispersion", number(correlation.dispersion))] * has_dispersion,
    ]
