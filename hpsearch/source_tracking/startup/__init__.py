"""This directory is added to the PYTHONPATH of a command, so it must contain no module except `sitecustomize`."""
