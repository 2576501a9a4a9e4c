"""The MLP training benchmark: hpsearch against PyTorch and JAX, on one thread."""
