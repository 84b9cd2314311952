"""One self-contained HTML page on which to look over items, label them, and save the labels as a CSV file."""

import base64
import io
from bisect import insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from heapq import nsmallest
from html import escape
from importlib.resources import files as resources
from pathlib import Path
from string import Template
from typing import Any

from mcl import UserError, files
from mcl_tasks.classification.classifier.knowledge import Knowledge
from mcl_tasks.classification.classifier.labels import each_of
from mcl_tasks.classification.classifier.piles import Record
from mcl_tasks.inputs.images.reading import read_image
from mcl_tasks.inputs.paths import shareable, without_folders

MOST_CARDS = 500
THUMBNAIL = 240
MARK = "give the file to <code>mcl adapt</code>"
"""Every sheet says this, which tells it from a page of the user's."""


@dataclass(frozen=True)
class Card:
    path: str | None
    text: str
    note: str = ""
    guess: Any = None

    @staticmethod
    def of(record: Record, note: str = "", guess: Any = None) -> "Card":
        if "path" in record:
            shown = _from_here(record["path"])
            return Card(record["path"], shown, note.replace(record["path"], shown), guess)
        return Card(None, " ".join(record.get("inputs", {}).values()), note, guess)


@dataclass
class LeastCertain:
    """Keeps those of a stream of predictions that a sheet would show."""

    records: list[Record] = field(default_factory=list)

    def add(self, record: Record) -> None:
        insort(self.records, record, key=_certainty)
        del self.records[MOST_CARDS:]


def _certainty(record: Record) -> tuple[bool, float]:
    """Those that failed come first, then the unknown ones, then the least probable."""
    if "labels" in record:
        margins = (abs(probability - 0.5) for probability in record.get("probabilities", {}).values())
        return record["labels"] is not None, min(margins, default=0)
    return record["label"] is not None, record["probability"] or 0


def _prediction(record: Record, separator: str) -> Card:
    if "error" in record:
        card = Card.of(record, record["error"])
        return replace(card, note=without_folders(card.note))
    if "labels" in record:
        note = ", ".join(f"{record['probabilities'][label]:.0%} {label}" for label in record["labels"])
        return Card.of(record, note or "No label", _joined(record["labels"], separator) or None)
    if record["label"] is None:
        return Card.of(record, f"Unknown (nearest: {record['best']})", record["best"])
    return Card.of(record, f"{record['probability']:.0%} {record['best']}", record["best"])


def _suspects(known: Knowledge, separator: str) -> Iterator[Card]:
    paths = {(example.name, example.label): example.path for example in known.examples}
    for name, label, guess in known.review.suspects:
        given, likely = _joined(label, separator), _joined(guess, separator)
        yield Card(paths[name, label], name, f"Labelled {given}, but looks like {likely}", likely)


def _joined(labelling: Any, separator: str) -> str:
    return separator.join(map(str, each_of(labelling)))


def check_page(path: Path) -> None:
    files.check_replaceable(path, MARK, "a contact sheet")


def write_contact_sheet(
    path: Path,
    known: Knowledge | None,
    suggestions: Iterable[Record],
    predictions: Iterable[Record],
    separator: str | None,
) -> None:
    """The `separator` is given if an item may have several labels."""
    doubtful = nsmallest(MOST_CARDS, predictions, key=_certainty)
    sections = {
        "Worth labelling": [*map(Card.of, suggestions)],
        "Examples that look mislabelled": [*_suspects(known, separator or "")] if known else [],
        "Predictions, least certain first": [_prediction(each, separator or "") for each in doubtful],
    }
    classes = known.classes if known else []
    page = Template((resources(__package__) / "contact_sheet.html").read_text("utf-8")).substitute(
        classes="".join(f'<option value="{escape(str(label))}">' for label in classes),
        separator=escape(separator or ""),
        identity=sha256(repr(sections).encode()).hexdigest()[:16],
        sections="\n".join(_sections(sections)) or "<p>There is nothing to look over.</p>",
    )
    check_page(path)
    files.write_text(path, page.encode(errors="backslashreplace").decode())


def _sections(sections: dict[str, list[Card]]) -> Iterator[str]:
    for title, cards in sections.items():
        if cards:
            count = f"the first {MOST_CARDS}" if len(cards) >= MOST_CARDS else len(cards)
            yield f"<h2>{escape(title)} <small>{count}</small></h2><section>"
            yield from map(_figure, cards[:MOST_CARDS])
            yield "</section>"


def _figure(card: Card) -> str:
    text, guess = escape(card.text), "" if card.guess is None else escape(str(card.guess))
    item = _from_here(card.path) if card.path else card.text
    shown = (
        f'{_thumbnail(card.path)}<p class="name">{text}</p>' if card.path else f'<p class="text" dir="auto">{text}</p>'
    )
    return (
        f'<figure data-column="{"path" if card.path else "text"}" data-item="{escape(item)}">{shown}'
        f"<figcaption>{escape(card.note)}</figcaption>"
        f'<div><input list="classes" aria-label="Label" placeholder="Label">'
        + (f'<button value="{guess}" tabindex="-1" title="Label as {guess}">&#10003;</button>' if guess else "")
        + "</div></figure>"
    )


def _from_here(path: str) -> str:
    """A sheet is passed on to whoever labels, so it names no folder above the current one. `adapt` looks there."""
    return shareable(path, Path())


def _thumbnail(path: str) -> str:
    try:
        image = read_image(path)
    except UserError:
        return '<p class="absent">No picture</p>'
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'
