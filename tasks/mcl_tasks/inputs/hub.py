"""Pretrained networks from the Hugging Face hub or a folder. They stay frozen, and out of runs and model files."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from functools import cache, lru_cache
from hashlib import file_digest, sha256
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from mcl import UserError, files
from mcl.errors import WriteError, listed
from mcl_tasks.inputs.cache import cache_folder, short_digest

# The files that decide a network's output, and those of the stages that sentence-transformers puts after it.
NETWORK_FILES = ("*.safetensors", "*config.json", "tokenizer.json", "vocab.*", "*_Pooling/config.json")
STAGE_FILES = ("modules.json", "config_sentence_transformers.json", "*/config.json", "[0-9]*_*/*model.*")

EXPECTED = "Expected a run, or a transformers model with safetensors weights, in a folder or on the hub."

Model = TypeVar("Model", bound="Pretrained")


class OfflineError(UserError):
    """A file is not on this machine, and the hub cannot be asked whether the model has one."""


@dataclass(frozen=True)
class Pretrained:
    """What is needed to load the same weights again."""

    name: str
    """A name on the hub, or a folder's absolute path."""
    revision: str | None
    """A commit on the hub, or a digest of a folder's files, wherever the folder lies. None accepts any."""

    @staticmethod
    def locate(name: str) -> "Pretrained":
        config = Pretrained(name, None).file("config.json")
        if "model_type" not in files.read_json(config):
            raise UserError(
                f"'{name}' is not a transformers model: its config.json has no model_type, as timm's do not. "
                "Choose one that is, such as microsoft/resnet-50 for timm's resnet50."
            )
        if Path(name).is_dir():
            folder = Path(name).resolve()
            return Pretrained(str(folder), folder_digest(folder, NETWORK_FILES))
        return Pretrained(name, config.parent.name)

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def title(self) -> str:
        """Its name for other people's eyes, which does not tell where a folder lies."""
        return Path(self.name).name if self.is_folder else self.name

    @property
    def decisive_files(self) -> tuple[str, ...]:
        return NETWORK_FILES

    @property
    def version(self) -> str | None:
        """The revision of the weights that would load now. Features made with any others must not meet theirs."""
        if not self.is_folder:
            return self.revision
        now = folder_digest(Path(self.name), self.decisive_files)
        if self.revision not in (None, now):
            raise UserError(
                f"The backbone in {self.name} is gone or has changed since this was made with it. "
                "Restore that folder, or make this anew."
            )
        return now

    def file(self, path: str) -> Path:
        if found := self.file_if_any(path):
            return found
        raise UserError(f"Cannot use the backbone '{self.name}': it has no {path}.\n{EXPECTED}")

    def file_if_any(self, path: str) -> Path | None:
        """None means that the model has no such file, and never that the hub could not be asked."""
        if Path(self.name).is_dir():
            local = Path(self.name) / path
            return local if local.exists() else None

        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        with loading(self.name):
            # The hub's cache gives a path, or a mark that there is no such file, or None if it has never asked.
            known = try_to_load_from_cache(self.name, path, revision=self.revision)
            if known is not None:
                return Path(known) if isinstance(known, str) else None
            try:
                return Path(hf_hub_download(self.name, path, revision=self.revision))
            except Exception as error:
                if _is_missing_file(error):
                    return None
                raise

    def studied(self, cls: type[Model], study: Callable[["Pretrained"], Model]) -> Model:
        """What `study` finds out, kept on disk, so that work on cached features never loads the network."""
        with suppress(OSError, ValueError):
            return TypeAdapter(cls).validate_json(self._notes_file(cls).read_bytes())
        self._refuse_other_inputs()
        model = study(self)
        with suppress(WriteError):
            files.write_json(self._notes_file(cls), asdict(model))
        return model

    def _notes_file(self, cls: type[Model]) -> Path:
        """Notes hold for these findings and these stages. A study may download stages, and so change the name."""
        findings = [field.name for field in fields(cls)]
        stages = folder_digest(self.file("config.json").parent, STAGE_FILES)
        return cache_folder() / "backbones" / f"{short_digest((findings, self, stages))}.json"

    def _refuse_other_inputs(self) -> None:
        import transformers

        config = from_pretrained("AutoConfig", self.name, self.revision)
        with loading(self.name):
            architecture = transformers.MODEL_MAPPING.get(type(config), None)
        stated = getattr(architecture, "input_modalities", "text")
        inputs = {stated} if isinstance(stated, str) else set(stated)
        if hasattr(config, "num_frames"):  # Some models of video state that they take images.
            inputs = {"video"}
        if "image" not in inputs and inputs != {"text"}:
            raise UserError(
                f"'{self.name}' takes {listed(sorted(inputs - {'text'}))} as its input, but a backbone must take "
                "photos or texts. Embed the items yourself, and use Classifier('features')."
            )


def folder_digest(folder: Path, patterns: tuple[str, ...]) -> str:
    digest = sha256()
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        status = path.stat()
        digest.update(_file_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest.hexdigest()


@cache
def _file_digest(path: Path, *status: int) -> bytes:
    """`status` is there to have a file read again once it has changed."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").digest()


@contextmanager
def loading(name: str) -> Iterator[None]:
    """The hub's client and transformers raise errors of many kinds, their HTTP library's among them."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise _explained(f"Cannot use the backbone '{name}'", error) from None


def _cause(error: BaseException | None, *kinds: type[Exception]) -> Any:
    """The error, or what caused it, if that is of one of these kinds. The libraries wrap each other's errors."""
    while error is not None and not isinstance(error, kinds):
        error = error.__cause__
    return error


def _is_missing_file(error: Exception) -> bool:
    """The hub says what it did not find, but a mirror of it may answer with the status alone."""
    from huggingface_hub import errors

    answer = _cause(error, errors.HfHubHTTPError)
    if answer is None or isinstance(answer, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
        return False
    return bool(answer.response.status_code == HTTPStatus.NOT_FOUND)


def _explained(refusal: str, error: Exception) -> UserError:
    from huggingface_hub import errors

    if _cause(error, errors.GatedRepoError):
        return UserError(f"{refusal}: it is gated. Ask for access on its page on the hub, and run: hf auth login")
    if _cause(error, errors.RepositoryNotFoundError, errors.HFValidationError):
        return UserError(
            f"{refusal}: it is no folder here, and no public model on the hub.\n{EXPECTED} "
            "Check the name or, for a private model, run: hf auth login"
        )
    if answer := _cause(error, errors.HfHubHTTPError):
        status = f"{answer.response.status_code} {answer.response.reason_phrase}"
        return UserError(f"{refusal}: the hub answered {status}. Check the name and your access, or try again later.")
    if _cause(error, errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled):
        return OfflineError(
            f"{refusal}: some of its files are not on this machine, and the hub is offline or out of reach.\n"
            f"{EXPECTED} A hub model needs the network once."
        )
    said = " ".join(str(error).split())
    for wording in (r"requires the (\S+) library", r"Missing optional dependencies: ([\w-]+)"):
        if missing := re.search(wording, said):
            return UserError(f"{refusal}: it needs a further library. Run: pip install {missing[1].lower()}")
    return UserError(f"{refusal}: {said[:400]}\n{EXPECTED}")


def quiet_transformers() -> Any:
    """The library, less its reports and progress bars. It takes seconds to import, so that waits until here."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def from_pretrained(class_name: str, name: str, revision: str | None, **options: Any) -> Any:
    """An object of one of transformers' classes, with no code from the hub."""
    with loading(name):
        cls = getattr(quiet_transformers(), class_name)
        return cls.from_pretrained(name, revision=revision, trust_remote_code=False, **options)


def checked_network(class_name: str, name: str, revision: str | None) -> Any:
    """The network, unless its weights do not match it: transformers would fill the gaps with random ones."""
    network, report = from_pretrained(class_name, name, revision, use_safetensors=True, output_loading_info=True)
    missing = {key for key in report["missing_keys"] if not key.endswith(("mask_token", "num_batches_tracked"))}
    if pooler := {key for key in missing if key.startswith("pooler.")}:
        network.pooler = None  # A checkpoint with a head of its own often has none.
        missing -= pooler

    # A checkpoint may hold a head too, but a weight within one of the network's own parts must have a place.
    parts = {part for part, _ in network.named_children()}
    spare = set()
    for key in report["unexpected_keys"]:
        part = key.removeprefix(f"{network.base_model_prefix}.").partition(".")[0]
        if part in parts and key.endswith(".weight"):
            spare.add(key)

    if missing or spare:
        raise UserError(
            f"The weights of '{name}' do not match its config.json: {listed(sorted(missing | spare), 3)}. "
            "Save the model again with save_pretrained, or choose another."
        )
    return network


@lru_cache(maxsize=4)
def load_network(class_name: str, name: str, revision: str | None) -> Any:
    network = checked_network(class_name, name, revision)
    if hasattr(network.config, "mask_ratio"):
        network.config.mask_ratio = 0.0  # A masked autoencoder hides patches at random, even in eval mode.
    return network.float().eval().requires_grad_(False)
