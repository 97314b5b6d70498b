"""Loading and scoring of the audited models."""
