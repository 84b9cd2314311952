"""The domains (regression, meta-RL and image classification), and the predictors that come of them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mcl_tasks.classification.tasks import Images
from mcl_tasks.classification.tasksets import TaskSets
from mcl_tasks.domain import Domain
from mcl_tasks.experiments.experiment import load, plan
from mcl_tasks.regression.prediction import Prediction
from mcl_tasks.regression.regressor import Regressor
from mcl_tasks.regression.sinusoid import Sinusoid
from mcl_tasks.regression.table import Table
from mcl_tasks.reinforcement.agent import Agent
from mcl_tasks.reinforcement.policy import Policy
from mcl_tasks.reinforcement.tasks import Reinforcement

if TYPE_CHECKING:
    from mcl_tasks.classification.classifier.model import Classifier
    from mcl_tasks.opening import adapt, open_model
else:

    def __getattr__(name: str) -> Any:
        """These names bring scikit-learn, whose import would add seconds to every training run and worker."""
        if name in ("Classifier", "adapt", "open_model"):
            return getattr(import_module("mcl_tasks.opening"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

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
