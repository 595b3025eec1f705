"""The table that `describe` returns."""

from html import escape
from typing import Any

import numpy as np

from .._types import Host

SQUEEZED_BELOW = 0.1  # the middle half of a billion normal values still takes more of their range

_SHOWN = ("mean", "std", "min", "q25", "median", "q75", "max", "quartile_skew", "distance_share")
_HEADINGS = {"quartile_skew": "skew", "distance_share": "distance", "new_outside": "new outside"}
_MOST_ROWS = 60


class Description:
    """`features` names the rows, and `table[name]` is one of `columns`, as a NumPy array.

    `distance_share` is a feature's share of the mean squared Euclidean distance between rows. `squeezed`
    marks a feature whose middle half takes under a tenth of its range, so that min-max crowds it together.
    `quartile_skew` goes from -1, where the median is the upper quartile, to 1, where it is the lower.
    """

    def __init__(self, features: list[str], columns: dict[str, Host]) -> None:
        self.features, self.columns = features, columns

    def __getitem__(self, name: str) -> Host:
        return self.columns[name]

    def to_pandas(self) -> Any:
        """All columns, with the features as the index.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas

        return pandas.DataFrame(self.columns, index=pandas.Index(self.features, name="feature"))

    def to_polars(self) -> Any:
        """All columns, after one named "feature".

        Returns
        -------
        polars.DataFrame
        """
        import polars

        return polars.DataFrame({"feature": self.features, **self.columns})

    def _sections(self) -> list[tuple[str, list[list[str]]]]:
        """Each titled table as rows of text, the first being its headings."""
        raw = ["count", "missing", *_SHOWN, *(["new_outside"] if "new_outside" in self.columns else [])]
        sections = [("As given", self._cells(raw, with_notes=True))]
        if "scaled_mean" in self.columns:
            sections.append(("Scaled", self._cells([f"scaled_{name}" for name in _SHOWN], with_notes=False)))
        return sections

    def _cells(self, names: list[str], with_notes: bool) -> list[list[str]]:
        plain = [name.removeprefix("scaled_") for name in names]
        flags = [flag for flag in ("constant", "squeezed") if with_notes and self[flag].any()]
        rows = [["feature", *(_HEADINGS.get(name, name) for name in plain), *(["note"] if flags else [])]]
        count = len(self.features)
        for row in range(count):
            if count > _MOST_ROWS and _MOST_ROWS // 2 <= row < count - _MOST_ROWS // 2:
                rows += [[f"({count - _MOST_ROWS} more)", *[""] * (len(rows[0]) - 1)]] * (
                    row == _MOST_ROWS // 2
                )
                continue
            label = "".join(letter if letter.isprintable() else " " for letter in self.features[row])
            scale = self[names[plain.index("std")]][row]
            values = [_text(self[name][row], kind, scale) for name, kind in zip(names, plain, strict=True)]
            rows.append(
                [label, *values, *([" ".join(flag for flag in flags if self[flag][row])] if flags else [])]
            )
        return rows

    def __repr__(self) -> str:
        blocks = []
        for title, rows in self._sections():
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines = [
                "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
                for row in rows
            ]
            blocks.append("\n".join([title, *lines]))
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        # The classes keep a notebook from reading dollar signs in names as mathematics.
        return "".join(
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{title}</caption>'
            f"<thead>{line(rows[0], 'th')}</thead>"
            f"<tbody>{''.join(line(row, 'td') for row in rows[1:])}</tbody></table>"
            for title, rows in self._sections()
        )


def _text(value: Any, kind: str, scale: float) -> str:
    if kind == "quartile_skew":
        return f"{value:z.2f}"
    if kind in _HEADINGS:
        return f"{value:.1%}"
    if isinstance(value, np.integer):
        return f"{value:,}"
    return "0" if kind == "mean" and abs(value) < 1e-6 * scale else f"{value:.4g}"  # hides rounding noise
