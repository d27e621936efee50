"""Analyses that need no regression model: cross tables and growth curves."""
