"""The steps that a run has taken, as a table that `logs` reads with no column named."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mcl import files
from mcl_tasks.reinforcement.actions import MASKED
from mcl_tasks.reinforcement.design import Design
from mcl_tasks.reinforcement.logs.entries import from_flat
from mcl_tasks.reinforcement.store import Store


def write_log(store: Store, design: Design, path: Path) -> None:
    """Each trial is a task. A file is replaced only by one that starts with it, as when a run has trained on."""
    text = _table(store, design).to_csv(index=False, lineterminator="\n")
    if not (path.is_file() and text.encode().startswith(path.read_bytes().replace(b"\r\n", b"\n"))):
        files.check_free(path)
    files.write_text(path, text)


def _table(store: Store, design: Design) -> pd.DataFrame:
    rows = store.tensors
    trial = torch.arange(len(store)).repeat_interleave(rows["rows"])
    steps = (rows["acted"] & ~rows["logged"][trial]).nonzero()[:, 0]
    # Both count from 0 in the file, and the episodes from 0 in each trial.
    task = trial[steps] - len(store.places(logged=True))
    episode = rows["ended"].cumsum(0)[steps] - (rows["episodes"].cumsum(0) - rows["episodes"])[trial[steps]]
    allowed = (rows["outputs"][steps] > MASKED).numpy()
    return pd.DataFrame(
        {"task": task.numpy(), "episode": episode.numpy()}
        | _numbered("x", from_flat(design.observation_space, rows["observations"][steps].numpy()))
        | _numbered("action", design.actions.to_env(rows["actions"][steps]).reshape(len(steps), -1).T)
        | {"reward": rows["rewards"][steps].numpy(), "terminated": rows["terminated"][steps + 1].int().numpy()}
        | _numbered("mask", [] if allowed.all() else allowed.T.astype(np.int8))
    )


def _numbered(name: str, columns: Any) -> dict[str, Any]:
    return {f"{name}{place}": column for place, column in enumerate(columns)}
