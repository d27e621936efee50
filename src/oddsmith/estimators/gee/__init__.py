"""Generalised estimating equations (Liang and Zeger, 1986).

Shapes: n rows, G clusters, P parameters, T distinct times.
"""
