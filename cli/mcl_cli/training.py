"""How a command starts a run, and those that need few flags of their own."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from mcl_cli import options as o
from mcl_cli.output import emit_results, working


def start(
    command: str,
    settings: dict[str, Any],
    out: Path | None,
    device: str,
    as_json: bool,
    tensorboard: Path | None = None,
) -> None:
    with working():
        from mcl.storage.runs import Run
        from mcl_tasks import plan

        if out:
            Run(out).check_unused()
        results = plan(command, **settings).run(out, device=device, tensorboard=tensorboard)
    emit_results(results, as_json)


def classify(
    dataset: o.Dataset = None,
    ways: o.Ways = None,
    shots: o.Shots = None,
    queries: o.Queries = None,
    backbone: o.Backbone = None,
    data_dir: o.DataDir = None,
    method: o.Method = None,
    preset: o.Preset = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    out: o.Out = None,
    config: o.Config = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Train, test and plot on images. With no --dataset, on drawn shapes."""
    settings = o.gather(config, assignments, method=method, preset=preset, steps=steps, seed=seed, data_dir=data_dir)
    settings |= o.given(dataset=dataset, ways=ways, shots=shots, queries=queries, backbone=backbone)
    start("classify", settings, out, device, as_json)


def pretrain(
    dataset: o.Dataset = None,
    backbone: o.Backbone = None,
    data_dir: o.DataDir = None,
    preset: o.Preset = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    out: o.Out = None,
    config: o.Config = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Train a backbone on all training classes. Then give the run to classify --backbone."""
    settings = o.gather(config, assignments, preset=preset, steps=steps, seed=seed, data_dir=data_dir)
    start("pretrain", settings | o.given(dataset=dataset, backbone=backbone), out, device, as_json)


def train(
    domain: Annotated[str, Argument(help="module:Class, or a domain's name. A wrong name lists them.")],
    method: o.Method = None,
    preset: o.Preset = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    out: o.Out = None,
    config: o.Config = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Train, test and plot in a domain that has no command of its own."""
    settings = o.gather(config, assignments, method=method, preset=preset, steps=steps, seed=seed)
    start(domain, settings, out, device, as_json)
