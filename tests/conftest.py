import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

import mcl_cli
from mcl_tasks import plotting

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
# The models here are tiny, so threads only get in each other's way. Child processes inherit this.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

REAL_DATA = os.environ.get("MCL_DATA_DIR")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["MCL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MCL_DATA_DIR", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for path in tmp_path.rglob("*.py"):  # Another test may write another module of the same name.
        if str(getattr(sys.modules.get(path.stem), "__file__", None)).startswith(str(tmp_path)):
            del sys.modules[path.stem]


@pytest.fixture(autouse=True)
def unrendered_plots(request, monkeypatch):
    """Rendering is most of a short run's time, so a run builds its plots and writes them blank, unless the test is
    marked `renders`."""

    def blank(figure, path):
        path.parent.mkdir(exist_ok=True)
        Image.new("L", (1, 1)).save(path)

    if not request.node.get_closest_marker("renders"):
        plots = SimpleNamespace(**vars(plotting) | {"save": blank})
        monkeypatch.setattr("mcl_tasks.experiments.experiment.plotting", plots)


@pytest.fixture
def without_gpu(monkeypatch):
    """Other tests take a GPU if there is one. These compare with the CPU's own tensors, or start several processes."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def real():
    """Finds a real data set in MCL_DATA_DIR, or skips."""

    def find(name):
        if not (REAL_DATA and (Path(REAL_DATA) / name).exists()):
            pytest.skip(f"needs {name} in MCL_DATA_DIR")
        return Path(REAL_DATA) / name

    return find


@pytest.fixture
def dinov2():
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache("facebook/dinov2-small", "model.safetensors"), str):
        pytest.skip("needs facebook/dinov2-small in the Hugging Face cache")


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """A model folder as the hub would give it, with random weights."""
    from transformers import Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("vit")
    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, patch_size=56, initializer_range=0.2
    )
    Dinov2Model(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text("{}")
    return folder


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A text model's folder, with random weights and a few words about cards and rain."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] my card lost pin stolen rain wet cloud storm".split()  # noqa: SIM905
    BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "max_position_embeddings": 16}
    BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)).save_pretrained(folder)
    return folder


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command in this process. Any exception but an exit would have been a traceback, and fails."""

    def run(*arguments, ok=True):
        words = [word for each in arguments for word in (each.split() if isinstance(each, str) else [str(each)])]
        monkeypatch.setattr(sys, "argv", ["mcl", *words])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            mcl_cli.main()
        out, err = capsys.readouterr()
        code = stop.value.code
        outcome = Outcome(1, out, err + code) if isinstance(code, str) else Outcome(code or 0, out, err)
        assert (outcome.code == 0) == ok, outcome.err
        return outcome

    return run


@pytest.fixture
def photos(tmp_path):
    """Writes a folder of class folders. Each class is a pattern of its own, under noise."""

    def write(counts, name="photos", size=32, seed=0):
        noise = np.random.default_rng(seed)
        for label, count in counts.items():
            pattern = np.random.default_rng(list(label.encode())).integers(30, 225, (4, 4, 3))
            pattern = pattern.repeat(size // 4, 0).repeat(size // 4, 1)
            (tmp_path / name / label).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                pixels = (pattern + noise.integers(-30, 30, pattern.shape)).astype(np.uint8)
                Image.fromarray(pixels).save(tmp_path / name / label / f"{seed}-{index}.png")
        return tmp_path / name

    return write
