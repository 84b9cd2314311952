"""Regression's presets."""

from mcl import METHODS
from mcl.settings import setting_names
from mcl_tasks.experiments.domain import Domain, Settings, if_taken, methods_for
from mcl_tasks.regression.gp import GaussianCurves
from mcl_tasks.regression.plots import gp_plots, sinusoid_plots, table_plots
from mcl_tasks.regression.sinusoid import Sinusoid
from mcl_tasks.regression.table import Table

_QUICK: dict[str, Settings] = {
    "mcl": {"steps": 4000, "batch": 128},
    "amcl": {"steps": 2200, "batch": 48, "inner_steps": 16},
    "amcl-ridge": {"steps": 3500, "rate": 5e-3},
    "maml": {"batch": 25, "rate": 3e-3, "inner_steps": 3},
    "meta-sgd": {"batch": 25, "rate": 3e-3},
    "anil": {"batch": 25, "rate": 5e-3},
    "cavia": {"batch": 25, "rate": 5e-3, "inner_steps": 3, "step_size": 0.1},
    "concat": {"steps": 4000, "batch": 128},
}


def _quick(method: str, chosen: Settings) -> Settings:
    return _QUICK.get(method, {})


def _paper(method: str, chosen: Settings) -> Settings:
    """The architecture as printed. The paper gives no optimiser for regression, so that stays the quick one.

    Nor does it name the set function. With nothing but a linear layer after it, the maximum does far better than
    the mean.
    """
    printed = {"activation": "relu"} | if_taken(method, deep_summary=False, relative_steps=False, pooling="max")
    return _quick(method, chosen) | printed | ({"step_size": 0.01} if method == "amcl" else {})


def _for_table(method: str, chosen: Settings) -> Settings:
    if method == "amcl-process":
        return {"fold": "auto", "rate": 1e-2, "weight_decay": 0.01, "validations": 4, "components": 128}
    # The others start from nothing, so few series do not mean few steps.
    return {"fold": "auto", "steps": 600} | if_taken(method, summarise=False)


def _table_default(chosen: Settings) -> str | None:
    """A setting that only `amcl-ridge` has asks for that method."""
    only = set(setting_names(METHODS["amcl-ridge"])) - set(setting_names(METHODS["amcl-process"]))
    return "amcl-ridge" if only & chosen.keys() else None


def _for_gp(method: str, chosen: Settings) -> Settings:
    return {"steps": 500, "batch": 12, "rate": 1e-2, "components": 12} if method == "amcl-process" else {}


SINUSOID = Domain(
    Sinusoid, methods_for("values", "amcl"), {"quick": _quick, "paper": _paper}, sinusoid_plots, Sinusoid.protocol
)
TABLE = Domain(
    Table,
    methods_for("values", "amcl-process"),
    {"quick": _for_table},
    table_plots,
    ("table", "shots", "forecast", "decimal", "dates", "sheet"),
    _table_default,
)
GP = Domain(GaussianCurves, methods_for("values", "amcl-process"), {"quick": _for_gp}, gp_plots)
