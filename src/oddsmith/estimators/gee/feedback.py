"""How much more the coefficients vary because the working correlation is estimated from their residuals.

The sandwich takes the correlation as known, which is right in large samples. But an error e in the coefficients
moves the estimated correlation, which moves them by a further F e, and so on. Their covariance is then
(1 - F)⁻¹ V (1 - F)⁻ᵀ (Windmeijer, 2005; Westgate, 2013, for GEE). That matters for a correlation with many
parameters, and few clusters.
"""

from dataclasses import replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.gee.panel import Panel
from oddsmith.estimators.gee.scoring import Iterate, with_estimated_correlation
from oddsmith.estimators.gee.structures import Structure

# The forward differences move a coefficient by this share of its standard error.
_DIFFERENCE = 1e-4
# With this many clusters for each parameter of the correlation, the errors would change by well under 1%.
_AMPLE_CLUSTERS = 200


def feedback_matters(structure: Structure, panel: Panel) -> bool:
    """With a single parameter, intervals hold their level without it, even for a dozen clusters."""
    return structure.parameter_count > 1 and panel.count < _AMPLE_CLUSTERS * structure.parameter_count


def amplification(solution: Iterate, panel: Panel) -> Array:
    """(1 - F)⁻¹ for the mean's coefficients. Each column of F takes two passes over the rows."""
    equations = solution.equations
    moves = _DIFFERENCE * np.sqrt(solution.dispersion / solution.information.diagonal())
    score_slopes = np.empty(solution.information.shape)
    for index, move in enumerate(moves):
        parameters = equations.parameters.copy()
        parameters[index] += move
        moved, _ = with_estimated_correlation(replace(equations, parameters=parameters), panel)
        (products,) = panel.parts.sum(replace(equations, structure=moved.structure).cross_products)
        score_slopes[:, index] = (products[:-1, -1] - solution.score) / move
    return np.linalg.solve(solution.information - score_slopes, solution.information)
