"""Detect changes to the code, settings and data that trials use."""
