"""One self-contained HTML page about one run or several."""

import io
import json
import re
from base64 import b64encode
from html import escape
from itertools import count
from pathlib import Path
from typing import Any

from mcl import files
from mcl.storage.runs import Run
from mcl.training.results import Results
from mcl_tasks.experiments.prose import comparison, sentences
from mcl_tasks.plotting import learning_curves

ABSOLUTE_FOLDER = re.compile(r"^(/|[A-Za-z]:\\|\\\\)\S.*[/\\]")
"""From the root of an absolute path, on any system, to the last separator."""
HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="mcl">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { border-top: 1px solid #ddd; margin-top: 2.5rem; padding-top: 1rem; overflow-wrap: anywhere }
table { border-collapse: collapse; display: block; overflow-x: auto; margin: 1rem 0 }
th, td { text-align: left; padding: .25rem 1.5rem .25rem 0; border-bottom: 1px solid #eee }
figure { margin: 1.5rem 0 }
figcaption { color: #666 }
img { max-width: 100% }
.score { font-size: 1.25rem; font-weight: 600 }
</style>
"""


def write_report(runs: list[Run], out: Path) -> None:
    """It may replace an earlier report, which can always be made again, but no other file."""
    files.check_replaceable(out, 'name="generator" content="mcl"', "a report")
    names = _names([run.folder.resolve() for run in runs])
    results: list[Results] = [_shareable(run.results) | {"run": name} for run, name in zip(runs, names, strict=True)]
    title = f"{len(runs)} runs compared" if len(runs) > 1 else f"{results[0]['method']} on {_subject(results[0])}"
    parts = [HEAD, f"<title>{escape(title)}</title>", f"<h1>{escape(title)}</h1>"]
    if len(runs) > 1:
        parts += [
            _table(comparison([run.results | {"run": name} for run, name in zip(runs, names, strict=True)])),
            "<p>Intervals are 95%. A paired difference is from the first run, task by task, "
            "so it needs the same test protocol and number of episodes.</p>",
            _curves(runs, results),
        ]
    for run, each in zip(runs, results, strict=True):
        score, *rest = (escape(line.strip()) for line in sentences(each))
        parts += [f"<h2>{escape(each['run'])}</h2>", f'<p class="score">{score}</p>']
        protocol = {"classes (checksum)" if name == "classes" else name: v for name, v in each["protocol"].items()}
        parts += [f"<p>{'<br>'.join(rest)}</p>", _table(_rows(protocol, "test protocol"))]
        config = _shareable(run.config)
        pictures = sorted([*run.plots.glob("*.png"), *run.plots.glob("*.gif")])
        private = config.get("private_plots", ())
        plots = [
            _figure(path.read_bytes(), path.stem, path.suffix[1:]) for path in pictures if path.stem not in private
        ]
        parts += plots or [_curves([run], [each])]
        tables = (_table(_rows(config[part], part)) for part in ("tasks", "learner", "recipe", "versions"))
        parts.append(f"<details><summary>All settings</summary>{''.join(tables)}</details>")
    files.write_text(out, "\n".join(parts) + "\n</html>\n")


def _names(folders: list[Path]) -> list[str]:
    """As few of their last parts as tell the folders apart."""
    for length in count(1):
        names = ["/".join(folder.parts[1:][-length:]) for folder in folders]
        if len(set(names)) == len({folder.parts[1:] for folder in folders}):
            break
    return names


def _shareable(value: Any) -> Any:
    """Settings or results, without the folders in their paths, and without series' names, which may be patients'."""
    if isinstance(value, dict):
        return {name: _shareable(each) for name, each in value.items() if name != "series"}
    if isinstance(value, list):
        return [_shareable(each) for each in value]
    if isinstance(value, str):
        return ABSOLUTE_FOLDER.sub("", value)
    return value


def _curves(runs: list[Run], results: list[Results]) -> str:
    histories = {each["run"]: run.history for run, each in zip(runs, results, strict=True)}
    baselines = [name for name, other in results[0]["beside"].items() if "difference" in other]
    learning_curves(histories, results[0]["metric"], baselines).savefig(png := io.BytesIO(), dpi=110)
    return _figure(png.getvalue(), "learning curves")


def _subject(results: Results) -> str:
    protocol = results["protocol"]
    return str(protocol.get("dataset") or protocol.get("env") or protocol.get("y") or protocol["tasks"])


def _rows(settings: dict[str, Any], title: str) -> list[list[str]]:
    texts = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in settings.items()
    }
    return [[title, ""], *([name, text if len(text) < 120 else text[:117] + "..."] for name, text in texts.items())]


def _table(rows: list[list[str]]) -> str:
    tags = ["th"] + ["td"] * (len(rows) - 1)
    lines = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in zip(tags, rows, strict=True))
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _figure(picture: bytes, name: str, kind: str = "png") -> str:
    image = f'<img alt="{escape(name)}" src="data:image/{kind};base64,{b64encode(picture).decode()}">'
    return f"<figure><figcaption>{escape(name.capitalize())}</figcaption>{image}</figure>"
