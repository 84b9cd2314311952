"""The domains (regression, meta-RL and image classification), and the predictors that come of them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {
    "Agent": "reinforcement.agent",
    "Classifier": "classification.classifier.model",
    "Domain": "domain",
    "Images": "classification.tasks",
    "Policy": "reinforcement.policy",
    "Prediction": "regression.prediction",
    "Regressor": "regression.regressor",
    "Reinforcement": "reinforcement.tasks",
    "Sinusoid": "regression.sinusoid",
    "Table": "regression.table",
    "TaskSets": "classification.tasksets",
    "adapt": "opening",
    "load": "experiments.experiment",
    "open_model": "opening",
    "plan": "experiments.experiment",
}

if TYPE_CHECKING:
    from mcl_tasks.classification.classifier.model import Classifier
    from mcl_tasks.classification.tasks import Images
    from mcl_tasks.classification.tasksets import TaskSets
    from mcl_tasks.domain import Domain
    from mcl_tasks.experiments.experiment import load, plan
    from mcl_tasks.opening import adapt, open_model
    from mcl_tasks.regression.prediction import Prediction
    from mcl_tasks.regression.regressor import Regressor
    from mcl_tasks.regression.sinusoid import Sinusoid
    from mcl_tasks.regression.table import Table
    from mcl_tasks.reinforcement.agent import Agent
    from mcl_tasks.reinforcement.policy import Policy
    from mcl_tasks.reinforcement.tasks import Reinforcement
else:

    def __getattr__(name: str) -> Any:
        """Each domain brings libraries of its own, and a program should wait only for those that it uses."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"mcl_tasks.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Agent",
    "Classifier",
    "Domain",
    "Images",
    "Policy",
    "Prediction",
    "Regressor",
    "Reinforcement",
    "Sinusoid",
    "Table",
    "TaskSets",
    "adapt",
    "load",
    "open_model",
    "plan",
]
