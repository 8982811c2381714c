"""Numbers as a reader wants them."""

from typing import Any

import numpy as np
import pandas as pd

MISSING = "\N{EN DASH}"
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def number(value: Any, digits: int = 3) -> str:
    """To ``digits`` significant digits, with a power of ten only for the very small and very large."""
    if pd.isna(value):
        return MISSING
    size = abs(value)
    if np.isinf(size):
        text = "∞"
    elif size == 0 or 10 ** (digits - 1) <= size < 1e7:
        text = f"{size:,.0f}"
    elif 1e-3 <= size < 1e7:
        text = f"{size:#.{digits}g}".rstrip(".")
    else:
        lead, power = f"{size:.0e}".split("e")
        text = f"{lead}\N{MULTIPLICATION SIGN}10{str(int(power)).translate(_SUPERSCRIPT)}"
    return "\N{MINUS SIGN}" * bool(value < 0) + text


def fixed(value: Any, places: int = 2) -> str:
    return MISSING if pd.isna(value) else f"{value:z,.{places}f}".replace("-", "\N{MINUS SIGN}")


def whole(value: Any) -> str:
    return fixed(value, 0)


def percent(value: Any) -> str:
    if pd.isna(value):
        return MISSING
    size = abs(value)
    return fixed(100 * value, 0 if size >= 0.0995 or size < 5e-5 else 1 if size >= 0.00995 else 2) + "%"


def sort_key(value: Any) -> str:
    """What the page's script sorts a number by; empty if it is missing."""
    return "" if pd.isna(value) else f"{np.clip(float(value), -1e300, 1e300):.6g}"
