"""Convert a parsed table to a training problem: its task, its split and its encoded features.

This package is independent of the model families.
"""
