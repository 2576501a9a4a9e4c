"""Timings of every command and its Python call, on small, typical and ten-times-typical input sizes."""
