"""The domains (regression, meta-RL and image classification), and the predictors that come of them."""

from mcl_tasks.classification.classifier.model import Classifier
from mcl_tasks.classification.tasks import Images
from mcl_tasks.classification.tasksets import TaskSets
from mcl_tasks.experiments.domain import Domain
from mcl_tasks.experiments.experiment import load, plan
from mcl_tasks.opening import adapt, open_model
from mcl_tasks.regression.regressor import Regressor
from mcl_tasks.regression.sinusoid import Sinusoid
from mcl_tasks.regression.table import Table
from mcl_tasks.reinforcement.online.agent import Agent
from mcl_tasks.reinforcement.policy import Policy
from mcl_tasks.reinforcement.tasks import Reinforcement

__all__ = [
    "Agent",
    "Classifier",
    "Domain",
    "Images",
    "Policy",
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
