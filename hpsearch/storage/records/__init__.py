"""Define every stored record as a struct. Changing a field here changes a file format (docs/run-folder.md)."""
