"""SHAP values and counterfactuals, shared by the report, the `explain` command and the per-decision file."""
