"""Check that hpsearch works with real machine learning libraries."""
