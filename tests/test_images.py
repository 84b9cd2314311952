"""Episodes, training and presets on images."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import mcl
from mcl.learners.pretrain import Pretrain
from mcl.storage.runs import Run
from mcl_tasks import Images, TaskSets, load
from mcl_tasks.classification.augmentation import augment
from mcl_tasks.classification.datasets.catalogue import DATA_SETS
from mcl_tasks.classification.episodes import draw_rows
from mcl_tasks.classification.pretraining import Pretraining
from mcl_tasks.experiments.experiment import Experiment
from mcl_tasks.experiments.registry import DOMAINS
from mcl_tasks.inputs.images.preprocessing import Preprocessing

TINY = {"backbone": "conv4-small", "ways": 3, "queries": 3, "preprocessing": Preprocessing(16)}
BRIEF = "--set validations=1 --set validation_episodes=2 --set episodes=10 --queries 2"


def test_episodes_keep_support_and_query_apart_and_label_by_class(photos):
    tasks = Images(photos({f"class {index}": 6 + index for index in range(12)}), ways=3, shots=2, queries=4)
    assert sorted(map(len, tasks.classes.values())) == [3, 3, 6]
    rows, rng = tasks.rows("train"), lambda: mcl.TaskRandom(range(200), split="train")
    chosen, episode = draw_rows(rows, rng(), 3, 6), tasks.sample(rng())
    assert all(len(task.unique()) == 18 for task in chosen)
    assert len(chosen.unique()) == len(rows.values)
    assert (rows.labels[chosen] == rows.labels[chosen][..., :1]).all()
    assert torch.equal(episode.asked.x[5, episode.asked.members[5, 1]], rows.values[chosen[5, 1, 2:]])


def test_training_queries_change_the_training_episodes_alone():
    tasks = Images(**TINY, training_queries=1)
    for split, queries in (("train", 1), ("val", 3), ("test", 3)):
        plain = Images(**TINY | {"queries": queries})
        ours, theirs = (each.sample(mcl.TaskRandom(range(2), split=split)) for each in (tasks, plain))
        assert torch.equal(ours.asked.x, theirs.asked.x)
    assert tasks.tested_on("test") == plain.tested_on("test")


def test_held_out_shapes_are_new_pairs_of_seen_attributes():
    classes = Images().classes
    assert len({name for names in classes.values() for name in names}) == 30
    assert len({word for name in classes["train"] for word in name.split()}) == 11


@pytest.mark.parametrize("method", DOMAINS["images"].methods)
def test_every_method_learns_well_above_chance(method):
    settings = {"method": method, "shots": 2, "steps": 40, "validations": 1, "validation_episodes": 10}
    settings |= {"inner_steps": 1, "test_inner_steps": 1, "step_size": 0.1} if method in ("maml", "meta-sgd") else {}
    run = Experiment.plan(DOMAINS["images"], TINY | settings | {"rate": 0.01, "batch": 2})
    history = mcl.train(run.learner, run.tasks, run.recipe)
    assert history[-1]["accuracy"] > history[0]["accuracy"]
    assert run.test(60).mean > 0.6


def test_embedding_each_image_once_changes_no_score(monkeypatch):
    tasks = Images(**TINY)
    learner = mcl.AMCL(tasks.spec)
    once = mcl.evaluate(learner, tasks, 20)
    np.testing.assert_allclose(once.beside["cosine"].values, mcl.evaluate(mcl.Cosine(tasks.spec), tasks, 20).values)
    monkeypatch.setattr(Images, "prepared", lambda self, learner, split: self)
    np.testing.assert_allclose(mcl.evaluate(learner, tasks, 20).values, once.values)


@pytest.mark.parametrize("method", ["amcl", "maml"])
def test_any_module_is_a_backbone(method):
    torch.manual_seed(0)
    tasks = Images(**TINY | {"backbone": nn.Sequential(nn.Conv2d(3, 8, 5, 3), nn.BatchNorm2d(8), nn.ReLU())})
    learner = mcl.METHODS[method](tasks.spec, **({"step_size": 0.5} if method == "maml" else {}))
    history = mcl.train(learner, tasks, replace(tasks.recipe, steps=60, rate=0.03, validation_episodes=30))
    assert history[-1]["accuracy"] > max(0.5, history[0]["accuracy"])


@pytest.mark.parametrize("freeze", [False, True])
def test_a_learner_brings_its_own_preprocessing_to_other_tasks(freeze):
    own = Images(**TINY, freeze=freeze)
    other = Images(**TINY | {"preprocessing": Preprocessing(20, 40), "backbone": "conv4"}, freeze=not freeze)
    learner = mcl.AMCL(own.spec)
    np.testing.assert_array_equal(*(mcl.evaluate(learner, tasks, 10).values for tasks in (own, other)))


@pytest.mark.parametrize("norm", ["support", "batch"])
def test_the_baselines_beside_a_head_share_its_statistics(norm):
    tasks = Images(**TINY, grid=0)
    beside = mcl.evaluate(mcl.L2AE(tasks.spec, norm=norm), tasks, 5).beside
    for name, method in (("cosine", mcl.Cosine), ("mean pooling", mcl.ProtoNet)):
        np.testing.assert_allclose(beside[name].values, mcl.evaluate(method(tasks.spec, norm=norm), tasks, 5).values)


@pytest.mark.usefixtures("without_gpu")
def test_running_statistics_are_those_without_dropout():
    tasks = Images(**TINY, shots=1)
    learner = mcl.ProtoNet(tasks.spec, dropout=0.7)
    mcl.train(learner, tasks, mcl.Recipe(steps=20, batch=1, validations=1, validation_episodes=2, keep="last"))
    scope, last = mcl.Scope("support"), learner.encoder.backbone.blocks[3]
    learner.encoder(tasks.rows("train").values[None, ::4], scope)
    assert (last.running_variance / scope.statistics[last][1]).median().item() == pytest.approx(1, abs=0.3)


def test_floats_are_never_taken_for_features():
    with pytest.raises(mcl.UserError, match="8-bit pixels"):
        mcl.Cosine(Images(**TINY).spec).encoder(torch.rand(1, 2, 16, 16, 3), mcl.Scope())


def test_a_module_is_probed_where_it_lives():
    assert Images(**TINY | {"backbone": nn.Conv2d(3, 7, 3, device="meta")}).spec.features == (1, 1, 7)


def test_cached_features_outlive_neither_weights_nor_code():
    class Scaled(nn.Conv2d):
        factor = 1

        def forward(self, images):
            return super().forward(images) * self.factor

    def features():
        tasks = Images(**TINY | {"backbone": module}, freeze=True)
        return tasks.rows("val", mcl.Cosine(tasks.spec).encoder).values

    module = Scaled(3, 2, 1, bias=False).requires_grad_(False)
    first = features()
    module.weight *= 2
    torch.testing.assert_close(features(), 2 * first)
    Scaled.factor = 2
    torch.testing.assert_close(features(), 4 * first)


def test_scores_are_not_paired_once_a_folder_has_gained_photos(photos):
    def scored(count):
        tasks = Images(photos({f"class {index}": count for index in range(12)}), shots=1, **TINY)
        return mcl.evaluate(mcl.Cosine(tasks.spec), tasks, 2)

    before = scored(6)
    assert (before - scored(6)).mean == 0
    with pytest.raises(mcl.UserError, match="differ in images"):
        before - scored(7)


@pytest.mark.usefixtures("without_gpu")
def test_whitening_evens_out_the_variation_within_classes_and_the_mean():
    tasks = Images(**TINY, freeze=True, whiten=True)
    learner = mcl.Cosine(tasks.spec)
    rows = tasks.prepared(learner, "train").rows("train", learner.encoder)
    assert torch.equal(learner.encoder.whitening, torch.eye(32))
    mcl.train(learner, tasks, mcl.Recipe(steps=0, validation_episodes=2))
    features = rows.values.flatten(1).double().numpy()
    within = np.mean([np.cov(features[rows.labels == label].T, bias=True) for label in range(len(rows.names))], 0)
    moments = (within + np.outer(features.mean(0), features.mean(0))) / within.diagonal().mean()
    whitening = learner.encoder.whitening.double().numpy()
    np.testing.assert_allclose(whitening @ (moments + np.eye(32)) @ whitening, np.eye(32), atol=1e-3)


@pytest.mark.parametrize(("backbone", "last"), [("conv4-small", 32), ("resnet12", 640)])
def test_all_blocks_gives_each_blocks_mean_and_has_its_own_cache(backbone, last, photos):
    settings = TINY | {"dataset": photos({f"c{index}": 8 for index in range(9)}), "backbone": backbone, "freeze": True}
    features = []
    for all_blocks in (False, True):
        tasks = Images(**settings, all_blocks=all_blocks, mixed_precision=False)
        learner = mcl.Cosine(tasks.spec)
        features.append(tasks.prepared(learner, "val").rows("val", learner.encoder).values.flatten(1))
    torch.testing.assert_close(features[1][:, -last:], features[0])
    maps, means = torch.randn(1, 2, 32, 32, 3), []
    actual = learner.encoder.backbone(maps, mcl.Scope()).mean((2, 3))
    for block in learner.encoder.backbone.blocks:
        maps = block(maps, mcl.Scope())
        if backbone != "resnet12":
            maps = maps.relu().unflatten(2, (-1, 2)).unflatten(4, (-1, 2)).amax((3, 5))
        means.append(maps.mean((2, 3)))
    torch.testing.assert_close(actual, torch.cat(means, -1))
    assert features[1].shape[1] == actual.shape[2]


@pytest.mark.parametrize("setting", ["all_blocks", "covariance"])
def test_settings_for_built_in_backbones_are_refused_for_others(tiny_vit, setting):
    for backbone in (tiny_vit, nn.Flatten()):
        with pytest.raises(mcl.UserError, match=f"{setting}. needs a built-in backbone"):
            Images(backbone=backbone, **{setting: True})


def test_a_model_folder_is_frozen_cached_and_not_copied(tiny_vit, photos, cli, monkeypatch):
    folder = photos({f"${index}_<é>": 4 for index in range(9)})
    results = cli(
        "classify --ways 3 --shots 2 --steps 2", BRIEF, "--dataset", folder, "--backbone", tiny_vit, "--out run --json"
    ).json
    assert results["mean"] > 0.8
    assert "pretrained elsewhere" in results["notes"][0]
    assert not any("backbone" in name for name in Run("run").best_weights())
    monkeypatch.delattr("mcl_tasks.inputs.hub.load_network")
    assert cli("evaluate run --json").json == results


def test_two_stages_and_a_run_that_outlives_the_first(cli):
    cli(
        "pretrain --backbone conv4-small --steps 25 --set small_steps=20 --set group=32 --out first",
        BRIEF.replace("--queries ", "--set queries="),
    )
    cli("classify --backbone first --steps 0 --out second", BRIEF)
    first, second = Run("first"), Run("second")
    assert first.history[-1]["accuracy"] > first.history[0]["accuracy"]
    assert second.config["recipe"]["encoder_rate"] == 0.1
    expected = first.best_weights()["encoder.backbone.blocks.3.kernel"]
    Path("first").rename("gone")
    assert torch.equal(load("second")[0].encoder.backbone.blocks[3].kernel, expected)
    classes = Images().classes
    with pytest.raises(mcl.UserError, match="held out here"):
        Images(backbone="gone", classes=classes | {"train": classes["test"], "test": classes["train"]})


@pytest.mark.parametrize(("preset", "sizes"), [("quick", [48, 48, 84]), ("paper", [84, 84, 84])])
def test_pretraining_sees_photos_small_until_late(photos, preset, sizes):
    folder = photos({str(index): 2 for index in range(9)})
    small = {"ways": 2, "shots": 1, "queries": 1, "group": 2, "backbone": "conv4-small"}
    tasks = Experiment.plan(DOMAINS["pretraining"], {"dataset": folder, "preset": preset, "steps": 9} | small).tasks
    drawn = [tasks.sample(mcl.TaskRandom(range(1), split="train", step=step)) for step in (0, 6, 7)]
    assert [given.asked.x.shape[2] for given in drawn] == sizes


def test_pretraining_labels_follow_their_images(photos):
    tasks = Pretraining(photos({str(index): 3 + index for index in range(9)}), ways=2, shots=1, queries=1)
    rows = tasks.rows("train")
    for row, label in enumerate(rows.labels):
        rows.values[row] = 30 * (label > 2)
    query = tasks.sample(mcl.TaskRandom(range(2), split="train")).asked
    assert torch.equal(query.x.flatten(2).any(2), query.y.argmax(2) > 2)


def test_the_cosine_head_of_pretraining_reads_directions_alone(photos):
    tasks = Pretraining(photos({str(index): 3 for index in range(9)}), ways=2, shots=1, queries=1)
    learner = Pretrain(tasks.spec, head="cosine")
    features = torch.randn(2, 3, tasks.spec.width)
    expected = torch.cosine_similarity(features[:, :, None], learner.classifier.weight, dim=-1)
    torch.testing.assert_close(learner.classify(7 * features), learner.log_temperature.exp() * expected)


def test_a_turned_picture_has_the_label_of_its_turn(photos):
    folder = photos({str(index): 2 for index in range(9)})
    tasks = Pretraining(folder, ways=2, shots=1, queries=1, group=12, turned=0.75, augmentation=0)
    rows = tasks.rows("train")
    rows.values.zero_()
    rows.values[:, :10] = (rows.labels + 1).view(-1, 1, 1, 1)  # A stripe at the top, which mirroring leaves there.
    query = tasks.sample(mcl.TaskRandom(range(1), split="train")).asked
    turns, labels = np.divmod(query.y[0].argmax(1).numpy(), len(rows.names))
    assert np.bincount(turns).tolist() == [3, 3, 3, 3]
    for picture, turn, label in zip(query.x[0].numpy(), turns, labels, strict=True):
        assert (np.rot90(picture, -turn)[:10] == label + 1).all()


def test_only_training_episodes_are_augmented():
    plain, varied = Images(**TINY), Images(**TINY, augmentation=1)
    for split in ("train", "val", "test"):
        first, second = (each.sample(mcl.TaskRandom(range(2), split=split)) for each in (plain, varied))
        assert torch.equal(first.asked.y, second.asked.y)
        assert torch.equal(first.asked.x, second.asked.x) == (split != "train")
        assert torch.equal(first.known.x, second.known.x) == (split != "train")
    with pytest.raises(mcl.UserError, match="frozen"):
        Images(**TINY, augmentation=1, freeze=True)


def test_augmentation_of_no_strength_only_mirrors():
    pixels, chance = torch.randint(256, (2, 8, 8, 3), dtype=torch.uint8), torch.rand(2, 8)
    chance[:, 4] = torch.tensor([0.9, 0.1])
    assert torch.equal(augment(pixels, chance, 8, 0), torch.stack([pixels[0], pixels[1].flip(1)]))


def test_augmentation_at_its_neutral_point_only_mirrors():
    pixels = torch.randint(256, (2, 8, 8, 3), dtype=torch.uint8)
    chance = torch.tensor([[0, 0.5, 0.5, 0.5, side, 0.5, 0.5, 0.5] for side in (0.9, 0.1)])
    assert torch.equal(augment(pixels, chance, 8), torch.stack([pixels[0], pixels[1].flip(1)]))


PAPER = [("pretraining", "pretrain", "fc100"), ("images", "l2ae-d", "omniglot"), ("images", "l2ae-d", "miniimagenet")]
PAPER += [("images", "amcl", name) for name in ("miniimagenet", "tieredimagenet", "fc100", "cifar-fs", "cub")]


@pytest.mark.parametrize(("domain", "method", "name"), PAPER)
def test_paper_presets_run(domain, method, name, photos, monkeypatch):
    data_set = DATA_SETS[name]
    photos({label: 2 for labels in data_set.split().values() for label in labels[:2]}, f"{data_set.folder}")
    monkeypatch.setitem(
        DATA_SETS, name, replace(data_set, readers=DATA_SETS["omniglot" if name == "omniglot" else "fc100"].readers)
    )
    small = {"ways": 2, "shots": 1, "queries": 1, "steps": 2, "validations": 1, "validation_episodes": 2}
    small |= {"group": 2} if method == "pretrain" else {}
    run = Experiment.plan(
        DOMAINS[domain], {"dataset": name, "method": method, "preset": "paper", "data_dir": "."} | small
    )
    papers = ("conv4", "batch", 10) if method == "l2ae-d" else ("resnet12", "frozen", 1)
    assert (run.tasks.backbone, run.learner.norm, run.recipe.draws) == papers
    assert run.recipe.episodes == ({"omniglot": 1000, "miniimagenet": 600}[name] if papers[2] > 1 else 10_000)
    assert np.isfinite(mcl.train(run.learner, run.tasks, run.recipe)[-1]["loss"])


@pytest.mark.parametrize(
    ("counts", "flags", "message"),
    [
        (
            {str(n): 4 for n in range(6)} | {"heron": 3},
            "--ways 2 --shots 2",
            "Class 'heron' in .* has 3 images, .* need 4",
        ),
        ({str(n): 4 for n in range(6)}, "--ways 3", "has 6 classes, but 3-way episodes need 9"),
        ({f"{split}/{n}": 4 for split in ("train", "test") for n in range(4)}, "--ways 2", "more than one of train"),
    ],
)
def test_impossible_folders_are_refused_before_a_run_exists(counts, flags, message, photos, cli):
    assert re.search(
        message, cli("classify --backbone conv4 --out run --dataset", photos(counts), flags, BRIEF, ok=False).err
    )
    assert not Path("run").exists()


def test_task_sets_feed_training():
    class Blobs:
        def sample(self):
            labels = np.random.permutation(12) % 3  # noqa: NPY002
            points = np.random.normal(size=(3, 6))[labels] + np.random.normal(size=(12, 6)) * [0.1, 0.1, 0.1, 4, 4, 4]  # noqa: NPY002
            return torch.tensor(points).float(), torch.tensor(labels + 7)

    tasks = TaskSets(Blobs(), Blobs(), Blobs(), encoder=nn.Linear(6, 6))
    history = mcl.train(mcl.ProtoNet(tasks.spec), tasks, mcl.Recipe(steps=60, rate=0.03, validation_episodes=50))
    assert history[0]["accuracy"] < 0.6 < 0.9 < history[-1]["accuracy"]
