"""Quadrature for the innermost groupings, and Laplace's approximation for the rest.

Split the effects into u, of the first few nested groupings, and the outer ones v. Given v, the groups of u
are independent, so adaptive Gauss-Hermite quadrature gives

    ψ(v) = log ∫ p(y | u, v) φ(u) du - v'v / 2.

The log-likelihood is then ψ(v*) - log det(-∇²ψ(v*)) / 2, at the maximum v* of ψ. Laplace's method is thus left
with the effects that many rows inform, and applies to their marginal density, not to the joint one.

The nodes follow the normal approximation at the joint mode: a group's own effects are at c - B x + S z, where x
are the later effects of its rows, its *neighbours*, and z is a Gauss-Hermite node. With r the score in x along
those lines, R minus its derivative and E the average under the nodes' posterior weights, a group's log integral
has the gradient E[r] and the curvature E[R] - Cov(r) (Louis, 1982).

`indexing` says where everything lies, `nodes` places the nodes, and `posterior` weighs them. `outer` maximises
ψ, and `gradient` differentiates the result exactly, in reverse.
"""
