"""Evaluation of measures against their limits, and findings. No other package sets a measure's status."""
