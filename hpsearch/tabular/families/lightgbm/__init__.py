"""Gradient-boosted decision trees, trained by LightGBM."""
