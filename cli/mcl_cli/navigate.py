"""The command that trains in an environment, or on a log."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mcl_cli import options as o
from mcl_cli.training import start


def _of_log(text: str) -> Any:
    return Option(help=f"In a log: {text}", metavar="COLUMN")


def navigate(
    rollouts: Annotated[int | None, Option(help="Support rollouts per test task; online, episodes per trial.")] = None,
    online: Annotated[bool, Option("--online", help="Adapt at every step, and learn how to explore.")] = False,
    env: o.Env = None,
    budget: Annotated[int | None, Option(help="The most steps of the environment that training may take.")] = None,
    logs: Annotated[str | None, Option(help="Learn from a table with a row for each step, or minari:ID.")] = None,
    save_logs: Annotated[Path | None, Option(help="Write the steps that a budget paid for, as CSV.")] = None,
    task: Annotated[str | None, _of_log("which task a step belongs to.")] = None,
    episode: Annotated[str | None, _of_log("which of the task's episodes it belongs to.")] = None,
    x: Annotated[list[str] | None, _of_log("what was seen before acting. It can repeat.")] = None,
    action: Annotated[list[str] | None, _of_log("what was done. It can repeat.")] = None,
    reward: Annotated[str | None, _of_log("what that earned.")] = None,
    terminated: Annotated[str | None, _of_log("whether the step ended its episode for good.")] = None,
    mask: Annotated[list[str] | None, _of_log("whether a choice was allowed. Give one for each.")] = None,
    categorical: Annotated[list[str] | None, _of_log("one whose numbers are categories. It can repeat.")] = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    start_from: Annotated[Path | None, Option("--from", metavar="RUN", help="Start from this run's weights.")] = None,
    tensorboard: o.TensorBoard = None,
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
    """Train, test and plot on 2D navigation, in your environment, or on your log."""
    settings = o.gather(config, assignments, method=method, preset=preset, steps=steps, seed=seed)
    settings |= o.given(rollouts=rollouts, env=env, online=online or None, start_from=start_from)
    settings |= o.given(budget=budget, logs=logs, save_logs=save_logs, decimal=decimal, sheet=sheet)
    settings |= o.given(task=task, episode=episode, x=x, action=action, reward=reward, terminated=terminated)
    settings |= o.given(mask=mask, categorical=categorical)
    start("navigate", settings, out, device, as_json, tensorboard)
