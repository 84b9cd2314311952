"""The classifier on texts and on plain vectors, and as a scikit-learn estimator."""

import copy
import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel, BertTokenizer, FNetConfig, FNetModel

from mcl import UserError
from mcl_tasks import Classifier
from mcl_tasks.inputs.texts import DEFAULT_BACKBONE, Texts

TOPICS = {"card": ["card", "lost", "pin", "stolen"], "rain": ["rain", "wet", "cloud", "storm"]}
ROWS = [(f"my {a} {b}", topic) for topic, words in TOPICS.items() for a in words for b in words if a < b]
TEXTS, LABELS = map(list, zip(*ROWS, strict=True))


def test_features_are_those_of_transformers(tiny_bert):
    texts = ["rain", "my lost card pin"]
    tokenizer, network = AutoTokenizer.from_pretrained(tiny_bert), AutoModel.from_pretrained(tiny_bert)
    with torch.no_grad():
        expected = [network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in texts]
    np.testing.assert_allclose(Classifier(tiny_bert).transform(texts), torch.stack(expected), atol=1e-5)


def test_one_result_for_each_row_in_order(tiny_bert, cli):
    pd.DataFrame([*ROWS, ("", "card"), ("wet", "")], columns=["Message", "Topic"]).to_csv("rows.csv", index=False)
    outcome = cli("adapt rows.csv --text message --label topic --out model --json --backbone", tiny_bert)
    assert (outcome.json["classes"], outcome.json["tested"]) == (["card", "rain"], 12)
    assert "line 14: The text is empty" in outcome.err
    lines = [
        "id,message",
        "1,wet storm",
        "2,",
        "3,too,many",
        f"4,{'lost card ' * 900}",
        "5,我的卡丢了",
        "6,stolen pin",
    ]
    Path("new.csv").write_text("\n".join(lines), encoding="utf-8")
    outcome = cli("predict model new.csv --json", ok=False)
    assert [each["line"] for each in outcome.json] == [2, 3, 4, 5, 6, 7]
    assert [outcome.json[index]["best"] for index in (0, 1, 2, 3, 5)] == ["rain", None, None, "card", "card"]
    assert {"label", "best", "probability", "familiarity", "probabilities"} < outcome.json[0].keys()
    for remark in ("line 3: The text is empty", "line 4 has 3 cells", "first 16 tokens", "backbone's language"):
        assert remark in outcome.err
    assert {each["line"] for each in cli("suggest new.csv --from model --json").json} == {2, 5, 6, 7}
    assert "use --csv" in cli("predict model new.csv --sort-into sorted", ok=False).err


def test_a_class_name_counts_as_an_example(tiny_bert):
    model = Classifier(tiny_bert, threshold=0).fit(["my pin", "my wet"], ["lost_card", "storm"])
    model.save("model")
    assert Classifier.load("model").predict(["lost card", "storm"]).tolist() == ["lost_card", "storm"]
    model.rename({"lost_card": "storm", "storm": "lost_card"})
    assert model.predict(["lost card", "storm", "my pin"]).tolist() == ["lost_card", "storm", "storm"]


def test_texts_in_scikit_learn(tiny_bert):
    model, frame = Classifier(tiny_bert), pd.DataFrame({"text": TEXTS}, index=range(12, 0, -1))
    assert cross_val_score(model, frame, pd.Series(LABELS), cv=2).mean() == 1
    assert make_pipeline(model, LogisticRegression()).fit(TEXTS, LABELS).score(TEXTS, LABELS) == 1
    assert model.predict([np.nan, " ", TEXTS[0]]).tolist() == [None, None, "card"]
    assert model.predict_proba([None]).tolist() == [[0.5, 0.5]]


def test_vectors_in_scikit_learn():
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = Classifier(backbone="features")
    assert cross_val_score(make_pipeline(StandardScaler(), model), X, y, scoring="accuracy").mean() > 0.93
    np.testing.assert_array_equal(model.fit_transform(X, y), X.astype(np.float32))
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    for wrong, message in [(X.iloc[:, :3], "were learned"), (X * np.nan, "NaN"), (X.iloc[0], "Reshape")]:
        with pytest.raises(UserError, match=message):
            model.predict(wrong)


@pytest.mark.parametrize("kind", ["texts", "photos", "run"])
def test_pickle_deepcopy_and_clone(kind, tiny_bert, tiny_vit, photos):
    X = TEXTS if kind == "texts" else sorted(photos({"card": 6, "rain": 6}).rglob("*.png"))
    if kind == "run":
        model = Classifier.from_run(Path(__file__).parent / "fixtures" / "format-1" / "shapes")
    else:
        model = Classifier(tiny_bert if kind == "texts" else tiny_vit)
    expected = model.fit(X, LABELS).predict_proba(X)
    model.save("model")
    loaded = Classifier.load("model")
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), loaded, clone(loaded).fit(X, LABELS)):
        np.testing.assert_allclose(twin.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("stages", [None, "dense", "prompt not pooled"])
def test_onnx_takes_tokens_of_any_length(tiny_bert, stages):
    folder = with_stages(tiny_bert, stages) if stages else tiny_bert
    model, texts = Classifier(folder).fit(TEXTS, LABELS), ["rain", "my lost card pin my wet card storm", "my pin"]
    model.export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["tokenizer"])
    assert about["name"] == folder.name
    prompted = [about["prompt"] + text for text in texts]
    tokens = AutoTokenizer.from_pretrained(folder)(prompted, padding=True, return_tensors="np")
    probabilities, _ = session.run(None, {name: tokens[name] for name in ("input_ids", "attention_mask")})
    np.testing.assert_allclose(probabilities, model.predict_proba(texts), atol=1e-4)


@pytest.mark.parametrize(("page", "backbone"), [("photos", "facebook/dinov2-small"), ("texts", DEFAULT_BACKBONE)])
def test_the_manuals_snippets(page, backbone, photos, capsys):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(backbone, "model.safetensors"), str):
        pytest.skip(f"needs {backbone} in the Hugging Face cache")
    photos({"heron": 1, "wren": 1}, "my_birds")
    (photos({"wren": 3}, "more", seed=1) / "wren").rename("pile")
    text = (Path(__file__).parents[1] / "docs" / f"{page}.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})
    assert {"photos": "['wren' 'wren' 'wren']", "texts": "['lost_card']"}[page] in capsys.readouterr().out


def test_rows_labelled_na_are_unlabelled_in_a_file_as_in_a_frame(tiny_bert, caplog):
    pd.DataFrame([*ROWS, ("wet", "NA"), ("pin", "#N/A")], columns=["text", "label"]).to_csv("rows.csv", index=False)
    for table in ("rows.csv", pd.read_csv("rows.csv")):
        assert list(Classifier(backbone=tiny_bert).add_table(table).classes_) == ["card", "rain"]
    assert caplog.text.count("Passed over 2 of 14 rows") == 2
    model = Classifier(backbone=tiny_bert).fit(["rain", "card"], ["NA", "EU"]).add_table("rows.csv")
    assert [example.label for example in model.examples_].count("NA") == 2


PROMPTED = {"prompts": {"topic": "storm cloud "}, "default_prompt_name": "topic"}
# The stages after the network, and the model's own settings.
STAGES = {
    **{mode: (lambda mode=mode: [Pooling(32, mode)], {}) for mode in Pooling.POOLING_MODES},
    "two poolings": (lambda: [Pooling(32, ("cls", "max")), Normalize()], {}),
    "dense": (lambda: [Pooling(32, "cls"), Dense(32, 12), Normalize()], {}),
    "prompt": (lambda: [Pooling(32)], PROMPTED),
    "prompt not pooled": (lambda: [Pooling(32, include_prompt=False)], PROMPTED),
    "truncated": (lambda: [Pooling(32), Normalize()], {"truncate_dim": 10}),
}
PROBES = ["rain", "my Lost card pin", "wet storm " * 20]


def with_stages(network, name, folder="backbone"):
    stages, settings = STAGES[name]
    modules = [Transformer(str(network), max_seq_length=12), *stages()]
    SentenceTransformer(modules=modules, device="cpu", **settings).save(str(folder), create_model_card=False)
    return Path(folder)


def assert_features_are_the_librarys(backbone, folder, texts=PROBES):
    expected = SentenceTransformer(str(folder), device="cpu", local_files_only=True).encode(texts)
    np.testing.assert_allclose(Classifier(backbone).transform(texts), expected, atol=1e-5)


@pytest.mark.parametrize("stages", STAGES)
def test_features_are_those_of_sentence_transformers(tiny_bert, stages):
    folder = with_stages(tiny_bert, stages)
    assert_features_are_the_librarys(folder, folder)


def test_a_stage_may_lie_in_any_folder_and_texts_may_be_lowered(tiny_bert):
    folder = with_stages(tiny_bert, "cls")
    (folder / "1_Pooling").rename(folder / "pool")
    (folder / "modules.json").write_text((folder / "modules.json").read_text().replace("1_Pooling", "pool"))
    BertTokenizer(AutoTokenizer.from_pretrained(folder).get_vocab(), do_lower_case=False).save_pretrained(folder)
    (folder / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    assert_features_are_the_librarys(folder, folder)


def test_a_model_for_long_texts_reads_them_whole(tiny_bert):
    folder = with_stages(tiny_bert, "mean")
    BertModel(BertConfig.from_pretrained(folder, max_position_embeddings=700)).save_pretrained(folder)
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 700}')
    assert_features_are_the_librarys(folder, folder, ["rain " * 550 + "card " * 100])


@pytest.mark.parametrize(
    "late",
    ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json", "tokenizer_config.json", "2_Dense/model.*"],
)
def test_offline_a_file_that_is_not_here_is_not_taken_for_one_that_the_model_lacks(tiny_bert, late, monkeypatch):
    name, commit = f"some/{Path.cwd().name[-20:]}", "a" * 40
    repository = Path("hub", f"models--{name.replace('/', '--')}").absolute()
    snapshot = with_stages(tiny_bert, "dense", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    file = next(snapshot.glob(late))
    file.rename("elsewhere")
    with pytest.raises(UserError, match="offline"):
        Classifier(name).transform(PROBES)
    Path("elsewhere").rename(file)
    assert_features_are_the_librarys(name, snapshot)


def test_a_stage_that_changes_counts_for_a_new_classifier_and_stops_a_fitted_one(tiny_bert):
    folder = with_stages(tiny_bert, "dense")
    fitted = Classifier(folder).fit(TEXTS, LABELS)
    Dense(32, 12).save(str(folder / "2_Dense"))
    assert_features_are_the_librarys(folder, folder)
    with pytest.raises(UserError, match="has changed"):
        fitted.predict(PROBES)


def test_a_design_that_notes_its_pooling_keeps_to_it(tiny_bert):
    folder = with_stages(tiny_bert, "prompt").resolve()
    noted = {"name": str(folder), "revision": None, "pooling": "cls", "most_tokens": 4, "unit_length": True}
    (embedded,) = Texts.of_design({"model": noted, "mixed_precision": False}, "cpu").embed(["my lost card"])
    tokens = AutoTokenizer.from_pretrained(folder)("my lost", return_tensors="pt")
    with torch.no_grad():
        states = AutoModel.from_pretrained(folder)(**tokens, output_hidden_states=True).hidden_states
    expected = torch.stack([states[-1][0, 0], states[0][0].mean(0), states[1][0].mean(0)])
    torch.testing.assert_close(embedded.features, expected / expected.norm(dim=1, keepdim=True))


def test_a_model_that_heeds_padding_is_refused(tiny_bert):
    folder = shutil.copytree(tiny_bert, Path("backbone"))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "max_position_embeddings": 16}
    FNetModel(FNetConfig(vocab_size=20, **sizes)).save_pretrained(folder)
    with pytest.raises(UserError, match="heeds padding"):
        Classifier(folder).transform(["rain"])


def test_a_stage_from_outside_the_library_is_never_run(tiny_bert):
    folder = with_stages(tiny_bert, "mean")
    (folder / "own.py").write_text("open('ran', 'w').close()")
    (folder / "modules.json").write_text('[{"type": "own.Stage", "path": ""}]')
    with pytest.raises(UserError, match="third-party code"):
        Classifier(folder).transform(["rain"])
    assert not Path("ran").exists()


def test_cached_texts_need_no_network(tiny_bert):
    folder = with_stages(tiny_bert, "prompt")
    Classifier(folder).transform(TEXTS)
    program = f"import sys, mcl_tasks; mcl_tasks.Classifier('{folder}').transform({TEXTS}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"mcl_tasks", "transformers"}.intersection(modules) == {"mcl_tasks"}


def test_a_rare_word_does_not_make_a_text_foreign():
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(DEFAULT_BACKBONE, "model.safetensors"), str):
        pytest.skip(f"needs {DEFAULT_BACKBONE} in the Hugging Face cache")
    english = ["Can you explain disposable cards?", "how nutritious are cheerios", "Is Kazakhstani tenge ok?", "4 + 4"]
    foreign = ["Ich habe meine Karte verloren", "Quero cancelar a minha conta", "Я потерял карту", "我的卡丢了"]
    embedded = Texts.of_backbone("texts", "cpu", False).embed(english + foreign)
    assert ["language" in each.remark for each in embedded] == [False] * 4 + [True] * 4
