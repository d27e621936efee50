"""Posteriors: priors, the compiled density, its geometry, and the sampler's adapter."""
