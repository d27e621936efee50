"""The families: each is the log-likelihood of one row as a function of a few linear predictors."""
