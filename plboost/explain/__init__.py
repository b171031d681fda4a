"""Explaining a model: SHAP values, importance, partial dependence and plots."""
