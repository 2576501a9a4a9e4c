"""The time-to-loss benchmark: hpsearch against Optuna with PyTorch, on the same data split and search space."""
