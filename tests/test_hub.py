"""A hub model gives the features that transformers gives, or is refused. All here are tiny, with random weights."""

import json
import pickle
import shutil
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers as t
from huggingface_hub import errors
from PIL import Image
from safetensors.torch import load_file, save_file

from mcl import UserError
from mcl_tasks import Classifier
from mcl_tasks.inputs import precision
from mcl_tasks.inputs.images.photos import Photos

VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VIT |= {"image_size": 48, "patch_size": 16}
TEXT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8, "vocab_size": 9}
SQUARE, CROP = {"size": {"height": 48, "width": 48}}, {"crop_size": {"height": 48, "width": 48}}


def token(output):
    return output.last_hidden_state[:, 0]


def pooled(output):
    return output.pooler_output.flatten(1)


# The model, its processor's family and settings, and its features.
FAMILIES = {
    "vit with a head": (lambda: t.ViTForImageClassification(t.ViTConfig(**VIT)), "ViT", SQUARE, token),
    "deit": (lambda: t.DeiTModel(t.DeiTConfig(**VIT)), "DeiT", {"size": {"height": 55, "width": 55}} | CROP, token),
    "mae": (lambda: t.ViTMAEModel(t.ViTMAEConfig(**VIT)), "ViT", SQUARE | {"do_normalize": False}, token),
    "ijepa": (lambda: t.IJepaModel(t.IJepaConfig(**VIT)), "ViT", SQUARE, lambda out: out.last_hidden_state.mean(1)),
    "siglip": (lambda: t.SiglipModel(t.SiglipConfig(vision_config=VIT, text_config=TEXT)), "Siglip", SQUARE, pooled),
    "clip": (
        lambda: t.CLIPModel(t.CLIPConfig(vision_config=VIT, text_config=TEXT, projection_dim=12)),
        "CLIP",
        {"size": {"shortest_edge": 48}} | CROP,
        pooled,
    ),
    "resnet": (
        lambda: t.ResNetModel(t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])),
        "ConvNext",
        {"size": {"shortest_edge": 48}, "crop_pct": 0.875},
        pooled,
    ),
    "mobilevit": (
        lambda: t.MobileViTModel(
            t.MobileViTConfig(hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 6 + [24], initializer_range=0.3)
        ),
        "MobileViT",
        {"size": {"shortest_edge": 72}, "crop_size": {"height": 64, "width": 64}},
        pooled,
    ),
    "segformer": (
        lambda: t.SegformerModel(t.SegformerConfig(hidden_sizes=[8] * 4, num_attention_heads=[1] * 4, depths=[1] * 4)),
        "Segformer",
        {"size": {"height": 64, "width": 64}},
        lambda out: out.last_hidden_state.mean((2, 3)),
    ),
}


@pytest.fixture
def pictures():
    rng = np.random.default_rng(0)
    return [Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)) for size in ((60, 95), (71, 50), (48, 48))]


@pytest.fixture
def folder(tiny_vit):
    return shutil.copytree(tiny_vit, Path("backbone"))


def rewrite(folder, change):
    weights = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    save_file(change(weights), folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.usefixtures("without_gpu")
def test_features_are_those_of_transformers(family, pictures):
    build, processor, settings, features = FAMILIES[family]
    torch.manual_seed(0)
    build().save_pretrained("backbone")
    settings = {"image_processor_type": f"{processor}ImageProcessor", **settings}
    Path("backbone/preprocessor_config.json").write_text(json.dumps(settings))
    network = t.AutoModel.from_pretrained("backbone", **({"mask_ratio": 0.0} if family == "mae" else {}))
    inputs = t.AutoImageProcessor.from_pretrained("backbone", backend="pil")(images=pictures, return_tensors="pt")
    with torch.no_grad():
        expected = features(getattr(network, "get_image_features", network)(**inputs)).numpy()
    model = Classifier("backbone", threshold=0, crop=True).fit(pictures, [0, 1, 2])
    np.testing.assert_allclose(model.transform(pictures), expected, atol=0.01 * expected.std(0).mean())
    assert model.predict(pictures).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", '{"architecture": "resnet18"}', "not a transformers model"),
        ("preprocessor_config.json", '{"do_center_crop": false}', "more than resize and crop"),
        (
            "preprocessor_config.json",
            '{"image_processor_type": "CLIPImageProcessor", "do_resize": false, "crop_size": 64}',
            "more than resize and crop",
        ),
        ("model.safetensors", "", "Cannot use the backbone"),
    ],
)
def test_other_models_are_refused(folder, pictures, file, text, message):
    (folder / file).write_text(text)
    with pytest.raises(UserError, match=message):
        Classifier(folder).transform(pictures)


@pytest.mark.parametrize(
    "change",
    [
        lambda weights: {f"module.{name}": each for name, each in weights.items()},
        lambda weights: {name: each for name, each in weights.items() if name != "layernorm.bias"},
        lambda weights: weights | {"encoder.layer.1.norm1.weight": torch.ones(32)},
    ],
)
def test_unmatched_weights_are_an_error(folder, pictures, change):
    rewrite(folder, change)
    with pytest.raises(UserError, match="do not match"):
        Classifier(folder).transform(pictures)


def test_features_never_outlive_their_weights(folder, pictures):
    model = Classifier(folder).fit(pictures, [0, 1, 2])
    before = model.transform(pictures)
    rewrite(folder, lambda weights: weights | {"layernorm.bias": weights["layernorm.bias"] + 1})
    np.testing.assert_allclose(Classifier(folder).transform(pictures), before + 1, atol=1e-5)
    with pytest.raises(UserError, match="has changed"):
        model.predict(pictures)


@pytest.mark.parametrize(("error", "chosen"), [(0.01, True), (0.5, False)])
def test_bf16_is_kept_only_if_the_features_stay_the_same(monkeypatch, error, chosen):
    monkeypatch.setattr(precision, "has_fast_bf16", lambda device: True)
    exact, network = torch.randn(8, 2, 16) + 50, torch.nn.Linear(3000, 3000, device="meta")
    rough = exact + torch.tensor([[0], [error]]) * torch.randn(8, 2, 16)
    rule = precision.Precision(True, "cpu")
    first, second = (rule.run(lambda bf16: rough if bf16 else exact, network) for _ in range(2))
    assert (first is exact, second is rough) == (True, chosen)


@pytest.mark.usefixtures("without_gpu")
def test_a_vision_tower_gives_its_projection_unless_its_design_notes_none(pictures):
    network = t.CLIPVisionModelWithProjection(t.CLIPVisionConfig(**VIT, projection_dim=12)).eval()
    network.save_pretrained("backbone")
    settings = {"image_processor_type": "CLIPImageProcessor", "size": {"shortest_edge": 48}} | CROP
    Path("backbone/preprocessor_config.json").write_text(json.dumps(settings))
    inputs = t.AutoImageProcessor.from_pretrained("backbone", backend="pil")(images=pictures, return_tensors="pt")
    with torch.no_grad():
        projected, before = network(**inputs).image_embeds, network.vision_model(**inputs).pooler_output
    np.testing.assert_allclose(Classifier("backbone", crop=True).transform(pictures), projected, atol=1e-4)

    design = Photos.of_backbone("backbone", "cpu", False).design
    del design["model"]["projected_by"]
    features = [embedded.features[0] for embedded in Photos.of_design(design, "cpu").embed(pictures)]
    np.testing.assert_allclose(torch.stack(features), before, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "takes"),
    [("Wav2Vec2", "audio"), ("Whisper", "audio"), ("AST", "audio"), ("VideoMAE", "video"), ("Timesformer", "video")],
)
def test_a_model_of_another_input_is_refused_as_such(family, takes):
    getattr(t, f"{family}Config")().save_pretrained("backbone")
    with pytest.raises(UserError, match=f"takes {takes} as its input"):
        Classifier("backbone").transform(["a"])


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (errors.GatedRepoError, 401, "gated.*hf auth login"),
        (errors.RepositoryNotFoundError, 404, "no public model"),
        (errors.RemoteEntryNotFoundError, 404, "has no config.json"),
        (errors.HfHubHTTPError, 404, "has no config.json"),
        (errors.HfHubHTTPError, 503, "answered 503"),
    ],
)
def test_the_hubs_refusal_is_passed_on(monkeypatch, error, status, message):
    refusal = error("Client Error.\nThe reason comes later.", response=Mock(status_code=status, headers={}))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=refusal))
    with pytest.raises(UserError, match=message):
        Classifier("some/model").transform(["a"])


@pytest.mark.skipif(find_spec("torchvision") is not None, reason="needs torchvision to be absent")
def test_a_missing_library_is_named(folder, pictures):
    (folder / "preprocessor_config.json").write_text('{"image_processor_type": "DINOv3ViTImageProcessor"}')
    with pytest.raises(UserError, match="pip install torchvision"):
        Classifier(folder).transform(pictures)


def test_a_folder_is_known_by_its_digest_wherever_it_lies(folder, pictures):
    source = Photos.of_backbone(str(folder), "cpu", False)
    design, before = source.design, source.embed(pictures)[0].features
    design["model"]["name"] = str(folder.rename("moved").resolve())
    assert torch.equal(Photos.of_design(design, "cpu").embed(pictures)[0].features, before)


@pytest.mark.parametrize("device", ["auto", "cuda:7"])
def test_a_pickle_takes_the_device_that_is_there(tiny_vit, pictures, monkeypatch, device):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(precision, "pick_device", lambda name: torch.device("cuda:7"))
        pickled = pickle.dumps(Photos.of_backbone(str(tiny_vit), device, False))
    found, expected = (
        source.embed(pictures)[0].features
        for source in (pickle.loads(pickled), Photos.of_backbone(str(tiny_vit), "auto", False))
    )
    assert torch.equal(found, expected)


def test_a_table_from_windows_finds_its_photos(tiny_vit, photos, caplog):
    photos({"ant": 1, "bee": 1}, "set/images")
    rows = ["path,label", r"images\ant\0-0.png,ant", r".\images\bee\0-0.png,bee", r"C:\photos\1.png,cow"]
    Path("set/labels.csv").write_text("\n".join(rows))
    assert Classifier(tiny_vit).add_table("set/labels.csv").classes_.tolist() == ["ant", "bee"]
    assert r"C:\photos\1.png is a path on a Windows machine" in caplog.text
