"""Checks of the statistics that take too long for the test suite. docs/validation.md has their results."""
