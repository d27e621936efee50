"""Fitting one model to every imputation, and combining the fits."""
