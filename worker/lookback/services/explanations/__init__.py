"""Explanations of single decisions and profiles, from files or from the database."""
