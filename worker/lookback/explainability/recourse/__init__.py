"""Counterfactuals: feature changes that turn an unfavourable score into a favourable one."""
