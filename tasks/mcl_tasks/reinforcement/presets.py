"""Meta-RL's presets."""

from mcl import UserError
from mcl_tasks.domain import Domain, Settings, if_taken, methods_for, no_preset
from mcl_tasks.reinforcement.inheriting import inherited_settings
from mcl_tasks.reinforcement.plots import reinforcement_plots
from mcl_tasks.reinforcement.tasks import Reinforcement


def _paper(method: str, chosen: Settings) -> Settings:
    """Section 5.5's rollouts: 20 each for a training task's support and query."""
    if any(chosen.get(name) for name in ("online", "budget")) or "logs" in chosen:
        raise UserError("The paper has no online mode. Leave out --preset paper.")
    rollouts = {"training_rollouts": 20, "training_query_rollouts": 20, "batch": 20, "transitions": 256}
    return rollouts | {"steps": 312} | if_taken(method, deep_summary=False)


REINFORCEMENT = Domain(
    Reinforcement,
    methods_for("actions", "amcl") | methods_for("trials", "amcl"),
    {"quick": no_preset, "paper": _paper},
    reinforcement_plots,
    (
        *("env", "rollouts", "query_rollouts", "horizon", "split", "sample_task", "set_task"),
        *("info_keys", "sparse", "parallel", "processes", "copies", "logs", "save_logs"),
    ),
    inherited=inherited_settings,
)
