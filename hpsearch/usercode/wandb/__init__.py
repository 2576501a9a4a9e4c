"""Run Weights & Biases sweep files locally, without an account."""
