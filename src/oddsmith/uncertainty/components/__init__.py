"""Errors that allow for the variance parameters having been estimated: group variances, theta and sigma.

Near the estimates, a model is a linear one for a working response (Breslow and Clayton, 1993), whose covariance
is V = W⁻¹ + ZΣZ'. V is linear in its variance *components*: the entries of Σ, and those of `residual`, which
scale each row's W⁻¹. `working_model` gives their score and information, `scoring` removes their bias, and
`adjusted` puts the result in place of the inverse information.
"""
