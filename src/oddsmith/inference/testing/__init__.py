"""Tests of terms, hypotheses and assumptions, and comparisons of models."""
