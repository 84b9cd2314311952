"""What a classifier has learned, as the parts of a model file. docs/formats.md describes them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from mcl import files
from mcl.storage.models import ModelFile
from mcl_tasks.classification.classifier import places
from mcl_tasks.classification.classifier.assembly import Assembly
from mcl_tasks.classification.classifier.knowledge import Example, Knowledge, Scheme
from mcl_tasks.classification.classifier.review import Review
from mcl_tasks.inputs.paths import followed, shareable


def stored(known: Knowledge, kind: str, start: Path, further_notes: dict[str, Any]) -> ModelFile:
    """Paths are told from the folder `start`."""
    notes = {
        "design": places.with_relative_folder(known.assembly.design, start),
        "examples": [vars(each) | {"path": each.path and shareable(each.path, start)} for each in known.examples],
        "review": asdict(known.review),
        "scheme": asdict(known.scheme),
    }
    groups = {"name": known.named, "direction": known.directions, "head": known.solved}
    tensors = {f"{group}.{name}": each.clone() for group, parts in groups.items() for name, each in parts.items()}
    weights = known.assembly.trained.state_dict() if known.assembly.trained else {}
    return ModelFile(kind, notes | further_notes, weights, tensors | {"features": known.features})


def restored(file: ModelFile, start: Path, device: str, **code: Any) -> Knowledge:
    notes = file.notes
    assembly = Assembly.of_design(places.with_absolute_folder(notes["design"], start), file.weights, device, **code)
    examples = [
        Example(
            each["name"],
            _as_tuples(each["label"]),
            each["digest"],
            (path := each.get("path")) and followed(path, start),
        )
        for each in notes["examples"]
    ]
    scheme, review = (
        {name: _as_tuples(value) for name, value in notes.get(key, {}).items()} for key in ("scheme", "review")
    )
    named, directions, solved = (files.under(group, file.tensors) for group in ("name.", "direction.", "head."))
    return Knowledge(
        assembly, examples, file.tensors["features"], Scheme(**scheme), named, directions, Review(**review), solved
    )


def _as_tuples(value: Any) -> Any:
    """JSON has only lists."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
