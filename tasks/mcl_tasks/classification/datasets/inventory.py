"""Which data sets are on this machine, and whether a copy is sound."""

from pathlib import Path
from typing import Any

from mcl.random import SPLITS
from mcl_tasks.classification.datasets.catalogue import DATA_SETS
from mcl_tasks.classification.tasks import Images


def inventory(data_dir: Path | None) -> list[dict[str, Any]]:
    rows = []
    for name, data_set in DATA_SETS.items():
        folder = data_set.locate(data_dir)
        if data_set.readers:
            rows.append({"name": name, "state": "present" if folder.is_dir() else "absent", "folder": str(folder)})
        else:
            rows.append({"name": name, "state": "drawn on demand", "folder": ""})
    return rows


def verify(name: str, data_dir: Path | None) -> list[dict[str, Any]]:
    """Decode every image, which also fills the cache. A broken one is reported by name."""
    tasks = Images(name, ways=5 if name in DATA_SETS else 2, data_dir=data_dir)
    report = []
    for split in SPLITS:
        rows, lack = tasks.rows(split), tasks.source.shortfall(split, tasks.class_names[split])
        state = f"incomplete: {lack}" if lack else "sound"
        report.append({"split": split, "classes": len(rows.names), "images": len(rows.order), "state": state})
    return report
