"""Classes' names in a backbone's space of photos, for backbones that have a tower for texts too."""

import logging
from contextlib import closing
from hashlib import sha256

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import files
from mcl_tasks.inputs.base import Embedded
from mcl_tasks.inputs.embedding import Remembered
from mcl_tasks.inputs.hub import OfflineError, from_pretrained, loading
from mcl_tasks.inputs.images.hub import HubModel

CAPTION = "a photo of a {}."

logger = logging.getLogger(__name__)


def has_text_tower(model: HubModel) -> bool:
    if model.projected_by or "text_config" not in files.read_json(model.file("config.json")):
        return False
    try:
        return model.file_if_any("tokenizer.json") is not None
    except OfflineError:
        logger.warning("The classes' names are not used, since the backbone's tokenizer needs the network once.")
        return False


def directions(model: HubModel, names: list[str]) -> Tensor:
    """[names, width]. A photo's unit vector times one of these is the model's own logit for that name."""
    keys: list[bytes | None] = [sha256(name.encode(errors="replace")).digest() for name in names]
    with closing(Remembered(repr((CAPTION, model.name, model.version)))) as cache:
        found = cache.find(keys)
        if new := {key: name for key, name in zip(keys, names, strict=True) if key not in found}:
            embedded = {key: Embedded(row, "") for key, row in zip(new, _embedded(model, [*new.values()]), strict=True)}
            cache.add(dict(embedded))
            found |= embedded
    return torch.stack([found[key].features for key in keys])


@torch.no_grad()
def _embedded(model: HubModel, names: list[str]) -> Tensor:
    # This class reads tokenizer.json, where SigLIP's own would need a further library.
    network, tokenizer = model.network, from_pretrained("PreTrainedTokenizerFast", model.name, model.revision)
    captions = [CAPTION.format(name.lower()) for name in names]
    with loading(model.name):
        # SigLIP was trained on texts padded to their full length, and with no mask.
        length = network.config.text_config.max_position_embeddings
        tokens = tokenizer(captions, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        parts = [
            network.get_text_features(ids.to(network.device)).pooler_output for ids in tokens["input_ids"].split(32)
        ]
        scaled: Tensor = F.normalize(torch.cat(parts), dim=-1) * network.logit_scale.exp()
    return scaled.cpu()
