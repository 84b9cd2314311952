"""The ways in which people spell a number."""

import re
from typing import Literal

DecimalMark = Literal[".", ","]

UNIT = re.compile(r"(?<![\d.])[$€£¥₹] ?| ?[%$€£¥₹](?![\d.])")
"""A currency sign before a number, or a currency or percent sign after it."""

_PLAIN = re.compile(r"-?\d+(\.\d+)?")
_NUMBER = re.compile(
    r"""
    [+-]?
    (
        (
            \d+                                # 1234567
          | [1-9]\d{0,2} ([ ',]\d{3})+         # 1,234,567 or 1 234 567 or 1'234'567
          | [1-9]\d{0,2} (,\d\d)* ,\d{3}       # 12,34,567, as in India
        )
        (\.\d*)?
      | \.\d+
    )
    ([eE] (-\d+ | \+?0*\d\d?))?                # A larger exponent might overflow.
    """,
    re.VERBOSE,
)
_LOOKALIKES = {
    "\u2019": "'",  # A curly apostrophe
    "\u2013": "-",  # An en dash
    "\uff0d": "-",  # A full-width minus
    "\uff0e": ".",  # A full-width point
    "\u200e": "",  # The two marks of direction
    "\u200f": "",
}
_TO_DECIMAL_POINT = {
    ".": str.maketrans(_LOOKALIKES),
    ",": str.maketrans(_LOOKALIKES | {",": ".", ".": ","}),
}
_THOUSANDS_MARK = re.compile("[ ',]")


class Exact(str):
    """A cell that was no text at its source, so that no decimal mark is in question."""


def number(text: str, mark: str) -> float | None:
    """What the text spells with this decimal mark. As in a spreadsheet, 12% is 0.12, $5 is 5, and (5) and 5- are -5."""
    if (mark == "." or isinstance(text, Exact)) and _PLAIN.fullmatch(text):  # Most cells need none of the steps below.
        return float(text)
    bare = text
    if not isinstance(text, Exact):
        bare = UNIT.sub("", text.translate(_TO_DECIMAL_POINT[mark]), count=1)
    bare = _with_leading_minus(bare)
    if not _NUMBER.fullmatch(bare):
        return None
    value = float(_THOUSANDS_MARK.sub("", bare))
    return value / 100 if "%" in text else value


def is_number(text: str) -> bool:
    """With either decimal mark."""
    return number(text, ".") is not None or number(text, ",") is not None


def _with_leading_minus(text: str) -> str:
    if text.startswith("(") and text.endswith(")"):
        return f"-{text[1:-1]}"
    if text.endswith("-"):
        return f"-{text[:-1]}"
    return text
