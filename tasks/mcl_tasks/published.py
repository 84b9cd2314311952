"""The papers' own figures, for results whose test protocol and backbone match theirs."""

from typing import Any

from mcl import Learner, Tasks
from mcl.runtime.plugins import own_name

# (data set or tasks, backbone, method, ways) -> shots -> figure
_FIGURES: dict[tuple[str, str, str, int], dict[int, float]] = {
    ("sinusoid", "", "mcl", 0): {5: 0.117, 10: 0.051},
    ("sinusoid", "", "amcl", 0): {5: 0.058, 10: 0.017},
    ("miniimagenet", "conv4", "mcl", 5): {1: 0.5531, 5: 0.7193},
    ("miniimagenet", "conv4", "amcl", 5): {1: 0.5535, 5: 0.7237},
    ("miniimagenet", "resnet12", "mcl", 5): {1: 0.6586, 5: 0.8205},
    ("miniimagenet", "resnet12", "amcl", 5): {1: 0.6692, 5: 0.8247},
    ("tieredimagenet", "resnet12", "mcl", 5): {1: 0.7084, 5: 0.8565},
    ("tieredimagenet", "resnet12", "amcl", 5): {1: 0.7100, 5: 0.8567},
    ("cub", "resnet12", "mcl", 5): {1: 0.7494, 5: 0.8698},
    ("cub", "resnet12", "amcl", 5): {1: 0.7481, 5: 0.8718},
    ("fc100", "resnet12", "mcl", 5): {1: 0.4474, 5: 0.6118},
    ("fc100", "resnet12", "amcl", 5): {1: 0.4505, 5: 0.6089},
    ("miniimagenet", "conv4", "l2ae", 5): {1: 0.5155},
    ("miniimagenet", "conv4", "l2ae-d", 5): {1: 0.5385, 5: 0.7016},
    ("omniglot", "conv4", "l2ae-d", 5): {1: 0.993, 5: 0.998},
    ("omniglot", "conv4", "l2ae-d", 20): {1: 0.978, 5: 0.992},
}


def published(tasks: Tasks, learner: Learner) -> dict[str, float]:
    """The key for a run's results, if there is a figure.

    Training may still differ from the paper's. Anything that earns a note makes a result incomparable.
    """
    settings: dict[str, Any] = tasks.settings
    subject = settings.get("dataset", tasks.name)
    required = {"noise": 0, "frequency_spread": 0, "queries": 5 if subject == "omniglot" else 15}
    if own_name(type(tasks)) or own_name(type(learner)):
        return {}
    if any(settings.get(name, value) != value for name, value in required.items()) or tasks.notes():
        return {}
    if (learner.norm == "batch") != learner.method.startswith("l2ae"):
        return {}
    key = subject, settings.get("backbone", ""), learner.method, settings.get("ways", 0)
    figure = _FIGURES.get(key, {}).get(settings.get("shots", 0))
    return {"published": figure} if figure else {}
