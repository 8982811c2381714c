"""Bayesian factors of tumors' somatic mutations, with checks on which results to trust.

Names are imported on first use, so that reading a file does not wait for JAX.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "api": ("compare", "diagnose", "fit", "load", "model_arguments", "score"),
    "data.cohort": ("Cohort",),
    "data.reading": ("read",),
    "data.selection": ("select",),
    "errors": ("FitError", "InputError"),
    "fitted": ("Fit",),
    "generative.process": ("model",),
    "generative.simulation": ("simulate",),
    "pipeline": ("run",),
    "questions": ("associate", "check", "enrich", "pairs", "report"),
    "validation": ("validate",),
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted([*_MODULES, "plot"])


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module(f"{__name__}.reporting.plot")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
