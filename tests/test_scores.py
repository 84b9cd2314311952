"""Scores that must not mislead: pairing, seeds, choosing, and unfinished runs."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import mcl
from mcl.storage.runs import Run
from mcl.training.results import paired
from mcl_tasks import Sinusoid, load, plan
from mcl_tasks.experiments.prose import sentences
from mcl_tasks.experiments.sweep import pooled_over_seeds

SHORT = mcl.Recipe(steps=4, batch=2, validations=2, validation_episodes=2, episodes=4)


@dataclass(eq=False, repr=False)
class Slopes(mcl.Tasks):
    """It declares no protocol. Its learners see x in a `unit`."""

    metric = "mse"
    higher_is_better = False
    baselines = ("zero",)

    spread: float = 1.0
    width: int = 4
    unit: float = 1.0

    @property
    def spec(self):
        return replace(
            Sinusoid().spec,
            encoder=lambda extra: mcl.MLP([1 + extra, self.width]),
            features=(self.width,),
            inputs={"unit": self.unit},
        )

    def sample(self, rng):
        x = rng.normal(6, 1)
        return mcl.Given.divide(mcl.Examples.unpadded(x / self.unit, self.spread * rng.normal(1, 1) * x), 3)

    def measure(self, episode, support, predictor):
        errors = (predictor(episode.asked.x) - episode.asked.y).square()[..., 0]
        return {"mse": errors.mean(1), "zero": episode.asked.y.square().mean((1, 2)), "by_query": errors}

    def labels(self, learner):
        return {"zero": "always zero"}

    def reported(self, score, learner, recipe):
        return {"by_query": [point.mean for point in score.curves["by_query"]], "sentences": ["Three queries."]}

    def tally(self):
        return {"calls": 1}


def scored(tasks, episodes=4, **options):
    return mcl.evaluate(mcl.MCL(tasks.spec), tasks, episodes, **options)


@pytest.mark.parametrize(
    ("tasks", "options", "cause"),
    [
        (Sinusoid(shots=6), {}, "shots"),
        (Sinusoid(), {"seed": 1}, "seed"),
        (Sinusoid(), {"split": "val"}, "split"),
        (Sinusoid(), {"episodes": 1}, "episodes"),
        (Slopes(), {}, "drawn"),
    ],
)
def test_scores_on_other_tasks_are_not_paired(tasks, options, cause):
    with pytest.raises(mcl.UserError, match=f"differ in .*{cause}"):
        scored(Sinusoid()) - scored(tasks, **options)


def test_tasks_without_a_protocol_are_told_apart_by_what_they_draw():
    narrow, wide = scored(Slopes()), scored(Slopes(width=8))
    assert (narrow - wide).mean == pytest.approx(narrow.mean - wide.mean)
    with pytest.raises(mcl.UserError, match="different tasks"):
        narrow - scored(Slopes(spread=2)).beside["zero"]


def test_an_endless_iterator_among_the_settings_is_left_alone():
    @dataclass(eq=False, repr=False)
    class Streamed(Slopes):
        source: object = None

    assert Streamed(source=(source := iter(range(3)))).settings["source"] == "<own object>"
    assert next(source) == 0


def test_a_learner_keeps_the_inputs_that_it_was_trained_with():
    learner = mcl.MCL(Slopes(unit=5).spec)
    own = mcl.evaluate(learner, Slopes(unit=5), 4).mean
    assert mcl.evaluate(learner, Slopes(), 4).mean == own != scored(Slopes()).mean
    mcl.train(learner, Slopes(), SHORT, out="run")
    assert load("run", tasks=Slopes)[1].unit == 5
    with pytest.raises(mcl.UserError, match="predicts values, but these tasks need classes"):
        mcl.evaluate(learner, plan("classify").tasks)


def test_a_domain_adds_to_the_results_of_a_library_run(cli):
    tasks = Slopes()
    mcl.train(learner := mcl.MCL(tasks.spec), tasks, SHORT, out="run")
    results, score = Run("run").results, mcl.evaluate(learner, tasks, 4)
    assert results["mean"] == score.mean == pytest.approx(np.mean(results["by_query"]))
    assert results["beside"]["zero"]["difference"]["mean"] == pytest.approx(score.mean - score.beside["zero"].mean)
    assert [row["calls"] for row in [*Run("run").history, results]] == [0, 2, 4, 4]
    assert [line.split(":")[0] for line in sentences(results)[1:]] == ["  always zero", "  Three queries."]
    cli("report run")
    assert Path("run/report.html").read_text("utf-8").count("<img") == 1


def test_an_interval_over_seeds_includes_their_spread():
    def pooled(means):
        rest = dict.fromkeys(("method", "notes", "distinct")) | {"metric": "return", "protocol": {}, "validation": 0}
        return pooled_over_seeds([rest | {"episodes": 50, "mean": mean, "values": [mean] * 50} for mean in means])

    spread = stats.t.ppf(0.975, 2) * stats.sem([192, 167, 200])
    assert pooled([192, 167, 200])["ci95"] == pytest.approx(spread, rel=1e-4)
    assert paired(pooled([192, 167, 200]), pooled([20, 20]))["ci95"] == pytest.approx(spread, rel=1e-4)


def test_a_sweep_chooses_on_validation_tasks(cli):
    command = "sweep regress --method mcl --steps 0 --set episodes=2 --set validation_episodes=2 --out sweep"
    cli(command, "--over components=2,3")
    for name, validation, test in (("components=2", 1.0, 9.0), ("components=3", 2.0, 0.1)):
        run = Run(Path("sweep", name))
        run.metrics_file.write_text(json.dumps({"step": 0, "mse": validation}))
        run.results_file.write_text(json.dumps(run.results | {"mean": test, "values": [test, test]}))
    rows = cli(command, "--over components=2,3 --json").json
    assert [(row["mean"], row["validation"], row["chosen"]) for row in rows] == [(9, 1, True), (0.1, 2, False)]
    assert cli(command, "--over components=2,3").out.splitlines()[1].endswith("1 (chosen)")


def test_half_trained_weights_never_pass_as_finished(cli):
    tasks = Sinusoid()
    mcl.train(mcl.MCL(tasks.spec), tasks, SHORT, out="run", callbacks=[lambda row: row["step"] < 2])
    assert "unfinished" in Run("run").results["notes"][0]
    Run("run").resume_file.unlink()
    assert "cannot go on without resume.safetensors" in cli("resume run", ok=False).err
    outcome = cli("evaluate run")
    assert "unfinished" in outcome.out
    assert "unfinished" in outcome.err


@pytest.mark.usefixtures("without_gpu")
def test_python_trains_what_the_command_line_trains(cli):
    brief = {"steps": 2, "validation_episodes": 2, "episodes": 2, "query_rollouts": 2, "horizon": 5}
    cli("navigate --rollouts 2 --out run", *(f"--set {name}={value}" for name, value in brief.items()))
    planned = plan("navigate", rollouts=2, **brief)
    mcl.train(planned.learner, planned.tasks, planned.recipe)
    torch.testing.assert_close(dict(planned.learner.state_dict()), Run("run").best_weights(), rtol=0, atol=0)
