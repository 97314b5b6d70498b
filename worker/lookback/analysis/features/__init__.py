"""The links between features, and the perturbations that preserve them."""
