"""The public Python functions, one for each CLI command. The `hpsearch` package re-exports them."""
