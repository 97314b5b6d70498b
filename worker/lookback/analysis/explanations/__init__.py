"""The explanations of sampled and of single decisions."""
