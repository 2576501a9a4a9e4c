"""Recover the table state of a run that has no table state file, such as a run of format 1 or 2.

The constants and rules in this package reproduce released versions. Do not update them with the current rules.
"""
