"""Regression's presets."""

from mcl_tasks.domain import Domain, Settings, if_taken, methods_for, no_preset
from mcl_tasks.regression.gp import GaussianCurves
from mcl_tasks.regression.plots import gp_plots, sinusoid_plots, table_plots
from mcl_tasks.regression.sinusoid import Sinusoid
from mcl_tasks.regression.table import Table


def _paper(method: str, chosen: Settings) -> Settings:
    """The architecture as printed. The paper gives no optimiser for regression, so that stays the quick one.

    Nor does it name the set function. With nothing but a linear layer after it, the maximum does far better than
    the mean.
    """
    printed = {"activation": "relu"} | if_taken(method, deep_summary=False, relative_steps=False, pooling="max")
    return printed | ({"step_size": 0.01} if method == "amcl" else {})


def _for_table(method: str, chosen: Settings) -> Settings:
    return {"fold": "auto"}


SINUSOID = Domain(
    Sinusoid, methods_for("values", "amcl"), {"quick": no_preset, "paper": _paper}, sinusoid_plots, Sinusoid.protocol
)
TABLE = Domain(
    Table,
    methods_for("values", "amcl-process"),
    {"quick": _for_table},
    table_plots,
    ("table", "shots", "forecast", "goal", "decimal", "dates", "sheet"),
)
GP = Domain(GaussianCurves, methods_for("values", "amcl-process"), plots=gp_plots)
