"""Compares hpsearch with Optuna on two objectives, and on one objective with a metric constraint."""
