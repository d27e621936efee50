"""How uncertain the estimates are: covariances, degrees of freedom, the delta method and draws."""
