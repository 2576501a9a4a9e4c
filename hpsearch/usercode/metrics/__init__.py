"""Extract a command's metric reports from its output or from the files that it writes.

A source (`output`, `files`) produces `LogLine` objects (`lines`). `series` groups the values of the metric by the
format of their lines, `selection` selects one series, and `reader` reports its values as the trial's scores.
"""
