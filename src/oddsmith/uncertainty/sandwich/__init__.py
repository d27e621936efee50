"""Sandwich covariances, which take the variance of the scores from their scatter over independent units."""
