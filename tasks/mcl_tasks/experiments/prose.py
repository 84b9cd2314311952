"""Results as people read them: sentences for one run, and a table for several."""

import math

from mcl import UserError
from mcl.training.results import SHARES, Results, paired, written


def _plain(value: float | None, metric: str) -> str:
    return format(math.nan if value is None else value, ".2%" if metric in SHARES else ".4g")


def sentences(results: Results) -> list[str]:
    metric = results["metric"]
    lines = [
        f"{results['method']}: {metric} {written(results, metric)} (95% interval, {results['episodes']} test episodes)"
    ]
    for name, other in results["beside"].items():
        line = f"  {other.get('label', name)}: {written(other, metric if 'difference' in other else name)}"
        if "difference" in other:
            line += f"; paired difference {written(other['difference'], metric, '+')}"
        lines.append(line)
    lines += [f"  {sentence}" for sentence in results.get("sentences", [])]
    if paper := results.get("published"):
        lines.append(f"  the paper, on this test protocol: {_plain(paper, metric)}")
    if draws := results.get("draws"):
        spread = ", ".join(f"{name} {_plain(draws[name], metric)}" for name in ("best", "mean", "worst"))
        lines.append(f"  over {draws['count']} draws: {spread}")
    return [*lines, *results["notes"]]


def comparison(runs: list[Results]) -> list[list[str]]:
    """A table, header first, with each run's paired difference from the first."""
    metric = runs[0]["metric"]
    if any(results["metric"] != metric for results in runs):
        raise UserError("These runs measure different things. Compare runs of one kind of task.")
    swept = "chosen" in runs[0]
    table = [["run", "method", metric, "episodes", "paired difference", *(["validation"] if swept else [])]]
    for results in runs:
        difference = paired(results, runs[0])
        gap = written(difference, metric, "+") if difference else "other tasks"
        row = [results["run"], results["method"], written(results, metric), str(results["episodes"])]
        if len(results.get("seeds", ())) > 1:
            row[2] += f" ({len(results['seeds'])} seeds)"
        row.append("" if results is runs[0] else gap)
        if swept:
            row.append(_plain(results["validation"], metric) + (" (chosen)" if results["chosen"] else ""))
        table.append(row)
    return table


def as_lines(table: list[list[str]], style: str) -> list[str]:
    """A table as "text", "markdown" or "latex"."""
    if style == "latex":
        escapes = {char: f"\\{char}" for char in "&%$#_{}"} | {"±": r"$\pm$", "\\": r"\textbackslash{}"}
        escapes |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}", ">": r"\textgreater{}"}
        head, *rows = (" & ".join(cell.translate(str.maketrans(escapes)) for cell in row) + r" \\" for row in table)
        return [rf"\begin{{tabular}}{{{'l' * len(table[0])}}}", head, r"\hline", *rows, r"\end{tabular}"]
    if style == "markdown":
        marks = str.maketrans({char: f"\\{char}" for char in "\\|*_`<[$"})
        rows = [[cell.translate(marks) for cell in row] for row in table]  # type: ignore[misc]
        return [f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
