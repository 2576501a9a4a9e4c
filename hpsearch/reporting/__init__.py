"""Presentation of runs: findings, terminal tables, export formats, the HTML report and the progress display.

This package reads run records and never modifies them.
"""
