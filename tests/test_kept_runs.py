"""The runs behind the image tables of docs/results/images.md."""

import json
from pathlib import Path

import pytest

import mcl
from mcl.runs import Run
from mcl_tasks import load

ROOT = Path(__file__).parents[1]
HEADLINES = sorted((ROOT / "benchmarks" / "runs").glob("*shot"))


@pytest.mark.parametrize("folder", HEADLINES, ids=lambda folder: folder.name)
def test_the_manual_quotes_the_stored_result(folder):
    results = json.loads(Run(folder).results_file.read_bytes())
    assert results["mean"] == pytest.approx(sum(results["values"]) / results["episodes"])
    quoted = f"{100 * results['mean']:.2f} ± {100 * results['ci95']:.2f}"
    assert quoted in (ROOT / "docs" / "results" / "images.md").read_text(encoding="utf-8")
    assert sum(file.stat().st_size for file in folder.iterdir() if file.is_file()) < 3e6


def test_stored_weights_give_their_first_episodes_again(real):
    run = Run(ROOT / "benchmarks" / "runs" / "omniglot-l2ae-d-20way-1shot")
    learner, tasks = load(run.folder, data_dir=real("omniglot").parent)
    stored = json.loads(run.results_file.read_bytes())["values"][:20]
    # Other hardware may round one close query of the hundred the other way.
    assert mcl.evaluate(learner, tasks, 20).values == pytest.approx(stored, abs=0.011)
