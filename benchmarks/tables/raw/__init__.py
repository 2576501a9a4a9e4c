"""The raw-table benchmark: hpsearch, AutoGluon and skrub, given only a file as published and its target column."""
