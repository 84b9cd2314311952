"""Meta-RL's presets."""

from mcl import UserError
from mcl_tasks.experiments.domain import Domain, Settings, if_taken, methods_for
from mcl_tasks.reinforcement.plots import reinforcement_plots
from mcl_tasks.reinforcement.tasks import NAVIGATION, Reinforcement

# One step each: the support was gathered before the first, so a second would be off-policy, and did worse.
_INNER_LOOPS: dict[str, Settings] = {
    "amcl": {"inner_steps": 1, "step_size": 0.02},
    "maml": {"step_size": 0.1},
    "meta-sgd": {"step_size": 0.2, "rate": 3e-3},
    "anil": {"inner_steps": 1, "step_size": 0.3, "rate": 3e-3},
    "cavia": {"step_size": 10.0},
}


def _quick(method: str, chosen: Settings) -> Settings:
    if chosen.get("online"):
        return {}
    settings = if_taken(method, pooling="max") | _INNER_LOOPS.get(method, {})
    if chosen.get("env", NAVIGATION) != NAVIGATION:
        return settings
    # Navigation rewards each move at once, so looking far ahead would add only noise.
    return {
        "discount": 0.9,
        "smoothing": 0.8,
        "steps": 500,
        "training_rollouts": 8,
        "transitions": 128,
        "rate": 8e-3,
    } | settings


def _paper(method: str, chosen: Settings) -> Settings:
    """Section 5.5's rollouts: 20 each for a training task's support and query."""
    if chosen.get("online"):
        raise UserError("The paper has no online mode. Leave out --preset paper.")
    rollouts = {"training_rollouts": 20, "training_query_rollouts": 20, "batch": 20, "transitions": 256}
    return _quick(method, chosen) | rollouts | {"steps": 312} | if_taken(method, deep_summary=False)


REINFORCEMENT = Domain(
    Reinforcement,
    methods_for("actions", "amcl") | methods_for("trials", "mcl"),
    {"quick": _quick, "paper": _paper},
    reinforcement_plots,
    (
        *("env", "rollouts", "query_rollouts", "horizon", "split", "sample_task", "set_task"),
        *("info_keys", "sparse", "parallel", "copies"),
    ),
    default=lambda chosen: "mcl" if chosen.get("online") else None,
)
