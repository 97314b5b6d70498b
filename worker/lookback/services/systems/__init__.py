"""Drafting and registration of system files."""
