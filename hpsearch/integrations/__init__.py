"""Adapters for Optuna and scikit-learn. Each adapter is imported lazily, because its library is optional."""

from importlib import import_module


def __getattr__(name: str) -> object:
    if name in ("optuna", "sklearn"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
