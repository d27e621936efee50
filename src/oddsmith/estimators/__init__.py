"""The ways to estimate a model's parameters."""
