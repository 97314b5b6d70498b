"""The reference and the mature cohorts, their outcomes, and how the score ranks those."""
