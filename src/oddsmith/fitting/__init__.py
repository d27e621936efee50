"""An estimator and a way to measure its uncertainty, put together into a finished fit."""
