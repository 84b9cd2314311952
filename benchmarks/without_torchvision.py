"""The peers import torchvision for data sets and networks that no race uses. Importing this lets them do without it."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from unittest.mock import MagicMock

if not find_spec("torchvision"):
    sys.modules["learn2learn.vision"] = MagicMock()
    for name in ("torchvision", "torchvision.datasets", "torchvision.models", "torchvision.models.resnet"):
        sys.modules[name] = MagicMock(__spec__=ModuleSpec(name, None))
