"""The named data sets, and folders of one's own."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from pathlib import Path

from mcl import UserError
from mcl.random import SPLITS
from mcl_tasks.classification.datasets import layouts
from mcl_tasks.classification.datasets.downloads import download
from mcl_tasks.classification.datasets.layouts import Classes, Layout
from mcl_tasks.classification.datasets.shapes import shapes
from mcl_tasks.inputs.cache import cache_folder
from mcl_tasks.inputs.images.preprocessing import Preprocessing

Reader = Callable[[Path], Layout | None]


@dataclass(frozen=True)
class DataSet:
    folder: str
    """Its name in the data folder."""
    readers: tuple[Reader, ...]
    preprocessing: Preprocessing = field(default_factory=lambda: Preprocessing(84, 92))
    split: Callable[[], Classes] | None = None
    sources: dict[str, str | None] = field(default_factory=dict)
    least_per_class: int = 0
    """The size of the smallest class in a complete copy."""
    rotations: bool = False
    """Whether each quarter turn of a class is a class of its own."""
    release: str | None = None
    """A folder or file that the official release unpacks to."""

    def locate(self, data_dir: Path | None) -> Path:
        """Its folder in the data folder, or the data folder itself if the release was unpacked right there."""
        base = (data_dir or Path(os.environ.get("MCL_DATA_DIR") or cache_folder() / "data")).expanduser()
        here = self.release and (base.name == self.release or (base / self.release).exists())
        return base if here and not (base / self.folder).exists() else base / self.folder

    def find(self, root: Path) -> Layout:
        """The data in `root`, downloaded first if there is none."""
        if not self.readers:
            return shapes()
        if self.sources and not (root.is_dir() and any(root.iterdir())):
            download(self.sources, root)
        for reader in self.readers:
            if layout := reader(root):
                return layout
        raise UserError(f"{root} holds no images in a known layout. Expected one subfolder of images per class.")


def published(name: str) -> Classes:
    lists = json.loads((Path(__file__).parent / "splits" / f"{name}.json").read_bytes())
    return {split: lists[split] for split in SPLITS}


def divide(names: list[str], validation: int, test: int) -> Classes:
    """A random split that depends on the names alone."""
    order = sorted(names, key=lambda name: sha256(os.fsencode(name)).digest())
    return {
        "train": sorted(order[validation + test :]),
        "val": sorted(order[test : validation + test]),
        "test": sorted(order[:test]),
    }


def _omniglot_split() -> Classes:
    """L2AE-D's sizes. The paper drew its characters at random, and did not list them."""
    return divide([name for names in published("omniglot-vinyals").values() for name in names], 100, 323)


_OMNIGLOT = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/"
_ZENODO = "https://zenodo.org/record/7978538/files/"

_omniglot = DataSet(
    "omniglot",
    (partial(layouts.nested_folders, depth=2),),
    Preprocessing(28, ink=True),
    _omniglot_split,
    {
        _OMNIGLOT + "images_background.zip": "68d2efa1b9178cc56df9314c21c6e718",
        _OMNIGLOT + "images_evaluation.zip": "6b91aef0f799c5bb55b94e3f2daec811",
    },
    least_per_class=20,
    rotations=True,
    release="images_evaluation",
)
_fc100 = DataSet(
    "cifar100",
    (layouts.cifar_release, layouts.nested_folders),
    Preprocessing(32),
    partial(published, "fc100"),
    {"https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"},
    least_per_class=600,
    release="cifar-100-python",
)
DATA_SETS = {
    "shapes": DataSet("shapes", (), Preprocessing(32)),
    "omniglot": _omniglot,
    "omniglot-vinyals": replace(_omniglot, split=partial(published, "omniglot-vinyals")),
    "miniimagenet": DataSet(
        "miniimagenet",
        (layouts.mini_pickles, layouts.csv_lists, layouts.nested_folders),
        split=partial(published, "miniimagenet"),
        sources={_ZENODO + name: None for name in layouts.MINI_PICKLES.values()},
        least_per_class=600,
        release=layouts.MINI_PICKLES["train"],
    ),
    "tieredimagenet": DataSet(
        "tieredimagenet",
        (layouts.tiered_pickles, layouts.csv_lists, layouts.nested_folders),
        split=partial(published, "tieredimagenet"),
        sources={_ZENODO + name: None for pair in layouts.TIERED_PICKLES.values() for name in pair},
        least_per_class=700,
        release="tiered-imagenet",
    ),
    "fc100": _fc100,
    "cifar-fs": replace(_fc100, split=partial(published, "cifar-fs")),
    "cub": DataSet(
        "cub",
        (layouts.cub_release, layouts.csv_lists),
        split=partial(published, "cub"),
        sources={
            "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz": "97eceeb196236b17998738112f37df78"
        },
        least_per_class=41,
        release="CUB_200_2011",
    ),
}


def data_set(name: str) -> DataSet:
    """A named data set, or else the folder of this path."""
    return DATA_SETS.get(name) or DataSet(Path(name).name, (layouts.csv_lists, layouts.class_folders))
