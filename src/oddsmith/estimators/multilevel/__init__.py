"""Models with normal group effects, which are integrated out of the likelihood.

From the rows up: `structure` says which effects there are, and `grouping` and `shard` arrange the rows by
group. `modes` finds the most likely effects, about which `laplace` and `quadrature` integrate, and
`partial` with both. `marginal` sums the result over the shards, and `search` maximises it. `approximation`
chooses among the methods, and `estimator` runs the whole.
"""
