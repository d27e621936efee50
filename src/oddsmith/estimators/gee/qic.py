"""Pan's (2001) criterion for choosing among GEE fits."""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.model.likelihood import Likelihood


def qic(independent: Likelihood, parameters: Array, covariance: Array) -> float:
    """-2 Q + 2 tr(Ω V), where V is the robust `covariance` of the mean's coefficients.

    -2 Q is the deviance and Ω the information, both of independent rows at the GEE's estimates. Neither is divided
    by a dispersion, so that fits need not share one to be compared. As in Mallows' Cp, the trace carries it.
    """
    model = independent.model
    mean = slice(model.layout.sections[0].stop)
    information = independent.expected_information(parameters)[1][mean, mean]
    if model.distribution.linear_model is not None:
        information = information * np.exp(2 * model.layout.reported(parameters)[model.sigma_index])
    return independent.deviance(parameters) + 2 * float(np.sum(information * covariance[mean, mean]))
