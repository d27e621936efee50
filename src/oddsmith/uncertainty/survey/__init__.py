"""Design-based covariances for complex surveys, by linearisation or from replicate weights."""
