"""Generate features from the columns of a table."""
