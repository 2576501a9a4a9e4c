"""This directory is added to the PYTHONPATH of a command, so it must contain only the package `wandb`."""
