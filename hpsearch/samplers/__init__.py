"""Samplers, which propose the parameters of each new trial."""
