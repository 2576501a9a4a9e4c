"""Compares the default search with baseline optimizers on several families of tuning problems."""
