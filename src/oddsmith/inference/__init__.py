"""What follows from a fit: covariances, tests, intervals, fit measures, predictions and margins."""
