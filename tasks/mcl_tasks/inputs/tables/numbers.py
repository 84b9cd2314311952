"""The ways in which people spell a number."""

import re
from typing import Literal

DecimalMark = Literal[".", ","]

_NUMBER = re.compile(r"[+-]?((\d+|[1-9]\d{0,2}((,\d\d)*,\d{3}|([ ',]\d{3})+))(\.\d*)?|\.\d+)([eE](-\d+|\+?0*\d\d?))?")
UNIT = re.compile(r"(?<![\d.])[$€£¥₹] ?| ?[%$€£¥₹](?![\d.])")
_PLAIN = {pair[0]: str.maketrans(f"{pair}\u2019\u2013\uff0e\uff0d", ".,'-.-", "\u200e\u200f") for pair in (".,", ",.")}


class Exact(str):
    """A cell that was no text at its source, so that no decimal mark is in question."""


def number(text: str, mark: str) -> float | None:
    """What the text spells with this decimal mark. As in a spreadsheet, 12% is 0.12, $5 is 5, and (5) and 5- are -5."""
    bare = text if isinstance(text, Exact) else UNIT.sub("", text.translate(_PLAIN[mark]), count=1)
    bare = f"-{bare[1:-1]}" if bare[:1] + bare[-1:] == "()" else f"-{bare[:-1]}" if bare.endswith("-") else bare
    return float(re.sub("[ ',]", "", bare)) / (100 if "%" in text else 1) if _NUMBER.fullmatch(bare) else None
