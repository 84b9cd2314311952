"""Classification's presets."""

from mcl.learners.pretrain import Pretrain
from mcl_tasks.classification.plots import image_plots
from mcl_tasks.classification.pretraining import Pretraining
from mcl_tasks.classification.tasks import Images
from mcl_tasks.domain import Domain, Settings, if_taken, methods_for
from mcl_tasks.inputs.images.backbones import BACKBONES, is_run
from mcl_tasks.inputs.images.hub import DEFAULT_BACKBONE

# These need feature maps, or a head that sees more than 64 pooled features.
_ON_MAPS = ("l2ae", "l2ae-d", "relation", "maml", "anil", "meta-sgd")
_CHANGEABLE = ("ways", "shots", "queries", "data_dir", "mixed_precision")
# About how many images make an epoch.
_TRAINING_IMAGES = {
    "miniimagenet": 38_400,
    "tieredimagenet": 448_695,
    "fc100": 36_000,
    "cifar-fs": 38_400,
    "cub": 5_900,
}


def _dataset(chosen: Settings) -> str:
    return str(chosen.get("dataset", "shapes"))


def _for_method(method: str, chosen: Settings) -> Settings:
    return {"grid": 0} if method in _ON_MAPS or chosen.get("pooling") == "l2ae" else {}


def _quick(method: str, chosen: Settings) -> Settings:
    dataset, settings = _dataset(chosen), _for_method(method, chosen)
    if dataset == "shapes":
        settings |= {"backbone": "conv4-small"}
    elif dataset.startswith("omniglot"):
        settings |= {"queries": 5}
    else:
        settings |= {"backbone": DEFAULT_BACKBONE}
    backbone = str(chosen.get("backbone", settings.get("backbone", "conv4")))
    if backbone not in BACKBONES and not is_run(backbone):
        settings |= {"whiten": method in ("mcl", "amcl")}
    return settings


def _paper(method: str, chosen: Settings) -> Settings:
    dataset, settings = _dataset(chosen), _for_method(method, chosen)
    settings |= {"clip": 0.0, "weight_decay": 0.0, "validations": 100, "validation_episodes": 600}
    omniglot = dataset.startswith("omniglot")
    if method in ("l2ae", "l2ae-d") or omniglot:  # L2AE-D, section 4.1
        return settings | {
            "backbone": "conv4",
            "grid": 0,
            "norm": "batch",
            "queries": 5 if omniglot else 15,
            "batch": 4,
            "steps": 40_000 if omniglot and chosen.get("ways") == 20 else 70_000,
            "optimizer": "adam",
            "rate": 1e-3,
            "encoder_rate": 1.0,
            "schedule": "halving",
            "episodes": 1000 if omniglot else 600,
            "draws": 10,
        }
    return settings | {  # MCL, section 5.1.1
        "backbone": "resnet12",
        "batch": 1,
        "steps": 20_000,
        "optimizer": "sgd",
        "rate": 2e-3,
        "encoder_rate": 0.1,
        "schedule": "constant",
        "episodes": 10_000,
        **if_taken(method, beta=0.5),
    }


def _quick_pretraining(method: str, chosen: Settings) -> Settings:
    """Photos are mostly seen small, which gets more from a CPU hour. Drawings are small already."""
    dataset, steps = _dataset(chosen), chosen.get("steps", Pretraining.STEPS)
    if dataset.startswith("omniglot"):
        return {"queries": 5, "grid": 0, "group": 128}
    return {"small_steps": max(steps, 0) * 7 // 8} if dataset != "shapes" and isinstance(steps, int) else {}


def _paper_pretraining(method: str, chosen: Settings) -> Settings:
    """MCL, section 5.1.1: 500 epochs in batches of 16."""
    images = _TRAINING_IMAGES.get(_dataset(chosen), 38_400)
    printed = {"group": 16, "steps": 500 * images // 16, "optimizer": "sgd", "rate": 1e-3, "schedule": "constant"}
    rest = {"backbone": "resnet12", "weight_decay": 5e-4, "clip": 0.0, "validations": 100, "episodes": 10_000}
    return _quick_pretraining(method, chosen) | {"small_steps": 0} | printed | rest


IMAGES = Domain(Images, methods_for("classes", "amcl"), {"quick": _quick, "paper": _paper}, image_plots, _CHANGEABLE)
PRETRAINING = Domain(
    Pretraining,
    {"pretrain": Pretrain},
    {"quick": _quick_pretraining, "paper": _paper_pretraining},
    image_plots,
    _CHANGEABLE,
)
