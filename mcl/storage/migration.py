"""Bringing what earlier releases stored up to today's format, as it is opened. Nothing else knows of old formats.

The files themselves are never changed. A setting that a file lacks needs nothing here, since it takes its default.
"""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mcl.errors import UserError

FORMAT = 3
UNNOTED = "?"
"""As a design's "class": the one that goes by the design's name, or any subclass of it that the user gives."""

_PROCESS_SETTINGS = {"norm", "dropout", "shared_mask", "seed", "components"}
"""A subclass has another name, but the same settings."""

Json = dict[str, Any]
Weights = dict[str, Tensor]


def format_of(stored: Any, path: Path) -> int:
    found = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(found, int):
        raise UserError(f"{path} states no format version, so mcl did not write it. Check the path.")
    if found > FORMAT:
        raise UserError(f"{path} has format {found}, but this release reads up to {FORMAT}. Upgrade mcl-toolkit.")
    return found


def config(stored: Json) -> Json:
    """A run's config.json."""
    version, tasks, learner = stored["format"], stored["tasks"], stored["learner"]
    if version < 2:
        tasks, learner = _unnoted(_with_ranges(tasks)), _unnoted(learner)
    if version < 3:
        tasks, learner = _before_fading(tasks, _kinds_alone(_on_one_layer(learner)))
        if "series" in tasks:
            tasks = tasks | {"seasons": False, "fill_gaps": False, "goal": "none"}
            stored = stored | {"private_plots": ["fits"]}  # Its titles are the series' names.
            if str(tasks.get("table")).lower().endswith((".csv", ".tsv", ".txt")):
                tasks = tasks | {"sheet": None}  # A text file has none, and one that was named was passed over.
    return stored | {"tasks": tasks, "learner": learner}


def results(stored: Json) -> Json:
    """A run's results.json. Before format 3, a note could name a series."""
    naming = re.compile(r"^(Not tested on series with \d+ rows or fewer: \d+), the first '.*", re.DOTALL)
    return stored | {"notes": [naming.sub(r"\1.", note) for note in stored.get("notes", [])]}


def model(notes: Json, version: int) -> Json:
    """A model file's notes. One of format 2 may hold the design of a run of format 1."""
    if version >= 3:
        return notes
    design = dict(notes["design"])
    if "table" in design:
        design["table"] = _with_ranges(design["table"])
    if "head" in design:  # The default classifier.
        design["learner"] = {"method": design.pop("head")}
        design["learner"] |= {"balanced": False} if design["learner"]["method"] == "amcl-ridge" else {}
    else:
        design["learner"] = _on_one_layer(_unnoted(design["learner"]))
    if "table" in design:
        design["learner"] = _kinds_alone(design["learner"])
    if "tasks" in design:
        design["tasks"], design["learner"] = _before_fading(design["tasks"], design["learner"])
    return notes | {"design": design}


def weights(stored: Weights, learner: Json, version: int) -> Weights:
    """A learner's weights. Before format 3, those of `amcl-ridge` were not in its head, and a scaffold had no flags."""
    if version < 3 and "scaffold.returns.mean" in stored:
        return {f"scaffold.{name}": torch.tensor(False) for name in ("inherited", "met_masks")} | stored
    if version >= 3 or not _is_ridge(learner):
        return stored
    moved = ("bank.", "context.", "prior_scores", "log_ridge", "log_temperature")
    return {f"head.{name}" if name.startswith(moved) else name: tensor for name, tensor in stored.items()}


def _unnoted(design: Json) -> Json:
    """In format 1, a class of the user's own went by its name alone, which might be its parent's."""
    return {"class": UNNOTED} | design


def _on_one_layer(learner: Json) -> Json:
    """Before format 3, a run of `amcl-ridge` saw only its backbone's own output, and its classes were not balanced."""
    return learner | {"all_layers": False, "balanced": False} if _is_ridge(learner) else learner


def _kinds_alone(learner: Json) -> Json:
    """Before format 3, `amcl-process` had one source of components, and took its inputs as they came."""
    is_process = learner["method"] == "amcl-process" or learner.keys() - {"class", "method"} == _PROCESS_SETTINGS
    return learner | {"mixture": False, "guarded": False} if is_process else learner


def _before_fading(tasks: Json, learner: Json) -> tuple[Json, Json]:
    """Before format 3, meta-RL knew no masks. Online, it had no fading sums, and its clock stopped at the horizon."""
    if not tasks.get("layout"):
        return tasks, learner
    layout = tasks["layout"] | {"masked": False}
    if not tasks.get("online"):
        return tasks | {"layout": layout, "entropy": None}, learner  # Adapting once, it was stored but never used.
    return tasks | {"layout": layout | {"rest": 1.0}}, learner | ({"fading": 0} if "deep_summary" in learner else {})


def _is_ridge(learner: Json) -> bool:
    """A subclass has another name, but the same settings."""
    return {"ridge", "summarise", "deep_summary"} <= learner.keys()


def _with_ranges(table: Json) -> Json:
    """Format 1 kept no ranges of a table's columns. Six standard deviations surely hold them."""
    if table.get("ranges") or not {"task", "columns"} <= table.keys():
        return table
    width = sum(len(column["categories"]) if column["categories"] else 1 for column in table["columns"])
    return table | {"ranges": [(-6.0, 6.0)] * width}
