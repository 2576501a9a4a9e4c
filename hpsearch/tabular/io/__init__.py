"""Read a file or a data frame as typed columns.

Each format reader returns a `TableSource`, which yields batches of raw cells. One `ColumnReader` per column then infers
the column's type and converts its cells to values.

`table`, `target`, `layout` and `arrays` do not import pyarrow, so that a search on an .npz file does not load pyarrow.
"""
