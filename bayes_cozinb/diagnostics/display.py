"""Results that show themselves in a terminal and in a notebook."""

from html import escape

import pandas as pd


class Displayed:
    """Subclasses give a list of sentences and tables."""

    def parts(self) -> list[str | pd.DataFrame]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(
            p if isinstance(p, str) else p.to_string(float_format=_number, na_rep="-") for p in self.parts()
        )

    def _repr_html_(self) -> str:
        return "".join(
            f"<p style='white-space:pre-line'>{escape(p)}</p>"
            if isinstance(p, str)
            else p.to_html(float_format=_number, na_rep="-")
            for p in self.parts()
        )


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3f}"
