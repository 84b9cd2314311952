"""Pretrained networks from the Hugging Face hub or a folder. They stay frozen, and out of runs and model files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from mcl import UserError, files
from mcl.errors import WriteError, listed
from mcl_tasks.inputs.cache import cache_folder

# The files of a model folder that decide its features.
DECISIVE = ("*.safetensors", "*config.json", "tokenizer.json", "vocab.*", "*_Pooling/config.json")

Model = TypeVar("Model", bound="Pretrained")


@dataclass(frozen=True)
class Pretrained:
    """What is needed to load the same weights again."""

    name: str
    revision: str | None
    """A commit on the hub, or a digest of a folder's files. Format 1 noted none for a folder."""

    @staticmethod
    def locate(name: str) -> "Pretrained":
        config = Pretrained(name, None).file("config.json")
        if "model_type" not in files.read_json(config):
            raise UserError(
                f"'{name}' is not a transformers model: its config.json has no model_type, as timm's do not. "
                "Choose one that is, such as microsoft/resnet-50 for timm's resnet50."
            )
        if Path(name).is_dir():
            return Pretrained(str(Path(name).resolve()), _folder_digest(Path(name).resolve()))
        return Pretrained(name, config.parent.name)

    @property
    def version(self) -> str | None:
        """The revision of the weights that would load now. Features made with any others must not meet theirs."""
        now = _folder_digest(Path(self.name)) if Path(self.name).is_absolute() else self.revision
        if self.revision not in (None, now):
            raise UserError(
                f"The backbone in {self.name} is gone or has changed since this was made with it. "
                "Restore that folder, or make this anew."
            )
        return now

    @property
    def network(self) -> Any:
        return load_network(self.name, self.version)

    def file(self, path: str) -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        with loading(self.name):
            if Path(self.name).is_dir():
                return (Path(self.name) / path).resolve(strict=True)
            known = try_to_load_from_cache(self.name, path, revision=self.revision)
            return Path(known if isinstance(known, str) else hf_hub_download(self.name, path, revision=self.revision))

    def studied(self, cls: type[Model], study: Callable[["Pretrained"], Model]) -> Model:
        """What `study` finds out, kept on disk, so that work on cached features never loads the network."""
        # A folder's revision leaves out its list of stages, and stored models hold that revision.
        stages = [path.read_bytes() for path in Path(self.name).glob("modules.json")]
        key = sha256(repr((cls.__name__, self, stages)).encode()).hexdigest()[:24]
        path = cache_folder() / "backbones" / f"{key}.json"
        with suppress(OSError, ValueError):
            return TypeAdapter(cls).validate_json(path.read_bytes())
        model = study(self)
        with suppress(WriteError):
            files.write_json(path, asdict(model))
        return model


@contextmanager
def loading(name: str) -> Iterator[None]:
    """The hub's client and transformers raise errors of many kinds, their HTTP library's among them."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Cannot use the backbone '{name}': {str(error).strip().partition(chr(10))[0][:300]}\n"
            "Expected a run, or a transformers model with safetensors weights, in a folder or on the hub. "
            "A hub model needs the network once."
        ) from None


def _folder_digest(folder: Path) -> str:
    digest = sha256()
    for path in sorted(path for pattern in DECISIVE for path in folder.glob(pattern)):
        status = path.stat()
        digest.update(_file_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest.hexdigest()


@cache
def _file_digest(path: Path, *status: int) -> bytes:
    with path.open("rb") as file:
        return file_digest(file, "sha256").digest()


def from_pretrained(auto_class: str, name: str, revision: str | None, **options: Any) -> Any:
    """One of transformers' Auto classes, with no code from the hub, and none of its reports."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with loading(name):
        return getattr(transformers, auto_class).from_pretrained(
            name, revision=revision, trust_remote_code=False, **options
        )


@lru_cache(maxsize=4)
def load_network(name: str, revision: str | None) -> Any:
    network, report = from_pretrained("AutoModel", name, revision, use_safetensors=True, output_loading_info=True)
    missing = {key for key in report["missing_keys"] if not key.endswith(("mask_token", "num_batches_tracked"))}
    if pooler := {key for key in missing if key.startswith("pooler.")}:
        network.pooler = None  # A checkpoint with a head of its own often has none.
    # A checkpoint may hold a head too, but a weight within one of the network's own parts must have a place.
    parts = tuple(f"{prefix}{part}." for part in network._modules for prefix in ("", f"{network.base_model_prefix}."))
    spare = {key for key in report["unexpected_keys"] if key.startswith(parts) and key.endswith(".weight")}
    if unmatched := sorted(missing - pooler | spare):
        raise UserError(
            f"The weights of '{name}' do not match its config.json: {listed(unmatched, 3)}. "
            "Save the model again with save_pretrained, or choose another."
        )
    if hasattr(network.config, "mask_ratio"):
        network.config.mask_ratio = 0.0  # A masked autoencoder hides patches at random, even in eval mode.
    return network.float().eval().requires_grad_(False)
