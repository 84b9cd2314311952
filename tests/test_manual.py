"""The manual's Python snippets and the examples, run as they stand but with less training."""

import re
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import mcl
from mcl.settings import setting_names
from mcl_tasks.experiments.experiment import DOMAINS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def briefly(monkeypatch):
    """Cuts training short, and collects the scores."""
    train, evaluate, scores = mcl.train, mcl.evaluate, []

    def short_train(learner, tasks, recipe=None, **options):
        recipe = replace(recipe or tasks.recipe, steps=2, batch=2, validations=1, validation_episodes=2)
        return train(learner, tasks, recipe, **options)

    def short_evaluate(learner, tasks, episodes=None):
        scores.append(evaluate(learner, tasks, 2))
        return scores[-1]

    monkeypatch.setattr(mcl, "train", short_train)
    monkeypatch.setattr(mcl, "evaluate", short_evaluate)
    return scores


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_snippets(page, briefly, photos, request, capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
    if "Classifier" in code:
        request.getfixturevalue("dinov2")
        shutil.copy(photos({"heron": 2, "wren": 2}, "my_birds") / "wren" / "0-0.png", "new.jpg")
        photos({"robin": 1}, "more_birds")
    rows = [f"{chick},{time},{40 + chick * time}" for chick in range(12) for time in range(6)]
    Path("growth.csv").write_text("\n".join(["Chick,Time,weight", *rows]))
    Path("snippets.py").write_text(code, encoding="utf-8")
    runpy.run_path("snippets.py", run_name="__main__")
    assert capsys.readouterr().out
    assert all(np.isfinite(score.mean) for score in briefly)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_every_setting_and_method():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    classes = [mcl.Recipe, *mcl.METHODS.values(), *(domain.tasks for domain in DOMAINS.values())]
    names = {*mcl.METHODS, *(name for cls in classes for name in setting_names(cls))}
    assert sorted(name for name in names if f"`{name}`" not in text) == []
