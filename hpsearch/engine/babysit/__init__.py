"""Train one model in stages, and change its hyperparameters between stages."""
