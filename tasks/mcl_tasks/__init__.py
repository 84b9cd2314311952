"""The domains: regression, meta-RL and image classification."""

from mcl_tasks.classification.tasks import Images
from mcl_tasks.experiments import load
from mcl_tasks.regression.sinusoid import Sinusoid
from mcl_tasks.regression.table import Table
from mcl_tasks.reinforcement.tasks import Reinforcement

__all__ = ["Images", "Reinforcement", "Sinusoid", "Table", "load"]
