"""The groups of estimated attributes, which are fractional."""
