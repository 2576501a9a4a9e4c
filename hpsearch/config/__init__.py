"""Convert a YAML file or a dict to validated settings and a search space."""
