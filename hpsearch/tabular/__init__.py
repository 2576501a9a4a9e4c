"""The objective that trains models on a table: input, preprocessing, model families, ensembles and export."""

# The CLI reads `PRELOAD_FUNCTION` before any other import, so this module must import nothing.
PRELOAD_FUNCTION = "hpsearch.tabular.families.registry:preload_families"
