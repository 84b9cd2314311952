"""The manual's Python snippets, run as they stand but with less training."""

import re
import runpy
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image

import mcl
import mcl_cli
import mcl_tasks
from manual import PAGES, ROOT, blocks, write_files
from mcl.settings import setting_names
from mcl_tasks.experiments.registry import DOMAINS
from mcl_tasks.inputs.images.preprocessing import Preprocessing

# These need a hub model and files of their own, so the classifier's tests run them.
ELSEWHERE = ("photos.md", "texts.md")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture
def briefly(monkeypatch):
    """Cuts training short, and collects the scores."""
    train, evaluate, scores = mcl.train, mcl.evaluate, []

    def short_train(learner, tasks, recipe=None, *, steps=None, **options):
        short = {"steps": 2, "batch": 2, "validations": 1, "validation_episodes": 2, "episodes": 2}
        return train(learner, tasks, replace(recipe or tasks.recipe, **short), **options)

    def short_evaluate(learner, tasks, episodes=None, **options):
        scores.append(evaluate(learner, tasks, 2, **options))
        return scores[-1]

    monkeypatch.setattr(mcl, "train", short_train)
    monkeypatch.setattr(mcl, "evaluate", short_evaluate)
    return scores


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page.name not in ELSEWHERE], ids=name_of
)
def test_snippets(page, briefly, capsys, monkeypatch):
    code = "\n".join(write_files(page))
    rows = [f"{chick},{time},{40 + chick * time}" for chick in range(12) for time in range(6)]
    Path("growth.csv").write_text("\n".join(["Chick,Time,weight", *rows]))
    Path("snippets.py").write_text(code, encoding="utf-8")
    monkeypatch.syspath_prepend(Path.cwd())
    runpy.run_path("snippets.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) >= len(re.findall(r"^print\(", code, re.M))
    assert not re.search(r"\b(nan|inf)\b", printed)
    assert sum(np.isfinite(score.mean) for score in briefly) >= code.count("mcl.evaluate(")


@pytest.mark.parametrize("shape", [(61, 97), (97, 61), (24, 24)])
@pytest.mark.parametrize(
    "options",
    [{}, {"resize": 31}, {"resize": 31, "stepwise": True}, {"resize": 31, "stepwise": True, "stretch": True}],
    ids=str,
)
def test_the_recipe_for_onnx_pixels_gives_ours_exactly(options, shape):
    exec(blocks(ROOT / "docs" / "formats.md", "python")[0], page := {})
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
    ours = Preprocessing(24, **options)
    np.testing.assert_array_equal(page["prepare"](image, **asdict(ours)), ours(image))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
        return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_reference_names_every_command_method_setting_and_export():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    named = {word for code in re.findall(r"`([^`]+)`", text) for word in re.findall(r"[\w-]+", code)}
    classes = [mcl.Recipe, *mcl.METHODS.values(), *(domain.tasks for domain in DOMAINS.values())]
    names = {*mcl.METHODS, *mcl.__all__, *mcl_tasks.__all__, *typer.main.get_command(mcl_cli.app).commands}
    assert sorted(names.union(*map(setting_names, classes)) - named) == []
