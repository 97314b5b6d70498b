"""Compares decisions and scores with outcomes, by group."""
