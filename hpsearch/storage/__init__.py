"""Read and write the files of a run directory. docs/run-folder.md describes their format."""
