"""Models with normal group effects, which are integrated out of the likelihood.

From the rows up: `structure` says which effects there are, and `grouping` and `shard` arrange the rows by
group. `modes` finds the most likely effects, about which `laplace` and `quadrature` integrate. `marginal`
sums the result over the shards, `search` maximises it, and `approximation` chooses among the methods.
"""
