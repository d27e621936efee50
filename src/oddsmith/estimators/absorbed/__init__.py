"""Models with a fixed effect for each level of some factors, which are absorbed: fitted, but never made columns.

From the rows up: `dummies` is the factors' design matrix D, held as codes, and `rows` arranges the rows for it.
`within` takes the effects out of the other columns, and `aliasing` drops those of which nothing is left. `search`
maximises the likelihood, `separation` finds the rows that are fitted perfectly, and `limits` the signs of infinite
coefficients. `objective` is the profile likelihood, `units` serves the sandwiches, `effects` is what a fit keeps
for predictions, and `estimator` runs the whole.

Shapes: n rows, F factors with L levels in all, P parameters.
"""
