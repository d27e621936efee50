"""Conditional logistic regression (Cox, 1958; Breslow and Day, 1980), and McFadden's (1974) choice model.

Each set of rows has an intercept of its own, which drops out given the set's number of cases m:

    P(y | m) = exp(Σ y_i η_i) / B(m),   B(m) = Σ exp(Σ z_i η_i) over all z with m cases.

So a set's score is T - E[T] and its information Var[T], for the sum T = Σ y_i x_i over its cases.

Shapes: n rows, G sets, P coefficients.
"""
