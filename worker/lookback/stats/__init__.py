"""Intervals and tests, from scipy and statsmodels."""
