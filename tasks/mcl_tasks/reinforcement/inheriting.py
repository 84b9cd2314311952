"""A new run that starts from a finished one: the settings and the weights that it takes over."""

from pathlib import Path
from typing import Any

from mcl import Learner, UserError
from mcl.storage.building import methods, stored_settings
from mcl.storage.runs import Run
from mcl_tasks.inputs.spaces import from_json
from mcl_tasks.reinforcement.design import check_fits, design_of
from mcl_tasks.reinforcement.settings import Settings

OF_THE_NETWORKS = ("online", "hidden", "extractor", "scaling")
OF_ONE_RUN = ("layout", "start_from", "checked_steps", "log_summary", "save_logs")
OF_THE_STEPS = ("budget", "replay", "logs")
"""Given any of these, a run finds its own recipe and way of training. Given a log, it spends no budget unasked."""
CRITICS = "scaffold.critics."


def source_config(folder: str | Path) -> dict[str, Any]:
    config = Run(folder).config
    if "env" not in config["tasks"]:
        raise UserError(f"{folder} is a run on {config['tasks']['name']}. Start from one of 'mcl navigate'.")
    return config


def inherited_settings(chosen: dict[str, Any]) -> dict[str, Any]:
    """The method and all the settings. In another environment only those of the method and the networks hold.

    The seed is the next one, so that training does not meet the same tasks again.
    """
    if not chosen.get("start_from"):
        return {}
    if chosen.get("preset", "quick") != "quick":
        raise UserError("A run that starts from another takes that run's settings, and no preset's. Leave it out.")
    config = source_config(chosen["start_from"])
    tasks = {name: value for name, value in config["tasks"].items() if name not in OF_ONE_RUN}
    recipe = {name: value for name, value in config["recipe"].items() if name not in ("seed", "warm_up_from")}
    if chosen.get("online", tasks.get("online")) != tasks.get("online"):
        raise UserError(
            f"{chosen['start_from']} has online={tasks.get('online', False)}. A run from it keeps that mode."
        )
    if chosen.get("env", tasks["env"]) != tasks["env"]:
        recipe = {}
        tasks = {name: tasks[name] for name in OF_THE_NETWORKS if name in tasks}
    elif chosen.keys() & OF_THE_STEPS:
        recipe = {}
        found_anew = ("replay", "entropy", "smoothing", *["budget"] * ("logs" in chosen))
        tasks = {name: value for name, value in tasks.items() if name not in found_anew}
    method = methods().stored(config["learner"], chosen.get("method") if "class" in config["learner"] else None)
    if chosen.get("method", method) not in (method, method.method) and "class" not in config["learner"]:
        raise UserError(f"{chosen['start_from']} has the weights of '{method.method}'. Leave out the method.")
    settings = {"method": method, "seed": config["recipe"]["seed"] + 1}
    for part, stored, cls in (("tasks", tasks, Settings), ("learner", config["learner"], method)):
        given = {name: chosen[name] for name in stored.keys() & chosen.keys() - {"method"}}
        named = stored_settings(stored, cls, given)
        settings |= {f"{part}.{name}": value for name, value in named.items() if name != "seed"}
    return settings | {f"recipe.{name}": value for name, value in recipe.items()}


def take_weights(learner: Learner, folder: Path) -> None:
    design, layout = design_of(learner), source_config(folder)["tasks"].get("layout")
    if layout:
        trained = from_json(layout["observations"]), from_json(layout["actions"])
        check_fits(trained, (design.observation_space, design.action_space))
    # Only replay has critics, so between it and PPO they are dropped, or start anew.
    own, weights = learner.state_dict(), Run(folder).best_weights()
    weights = {name: each for name, each in weights.items() if name in own or not name.startswith(CRITICS)}
    try:
        learner.load_state_dict({name: each for name, each in own.items() if name.startswith(CRITICS)} | weights)
    except RuntimeError:
        raise UserError(f"The weights of {folder} do not fit this learner. Keep that run's method and sizes.") from None
