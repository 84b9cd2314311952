"""Files of formats 2 and 3 open and answer as they did. tests/test_promises.py holds format 1.

`python tests/test_formats.py` writes the folder for a new format.
"""

import json
import os
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from mcl.storage.migration import FORMAT
from mcl.storage.runs import Run
from mcl.training.results import same_tasks
from mcl_tasks import Agent, Classifier, Policy, Regressor, load, open_model, plan

FIXTURES = Path(__file__).resolve().parent / "fixtures"
TABLE = FIXTURES / "format-1" / "lines.csv"
SMALL = {"hidden": [8], "summary_width": 8, "components": 4, "rollouts": 2}
RUNS = {
    "sinusoid": ("regress", {"summary_width": 8, "components": 4}),
    "table": ("regress", {"table": TABLE, "task": "id", "x": ["t"], "y": "y"}),
    "navigation": ("navigate", {**SMALL, "query_rollouts": 2, "horizon": 10}),
    "online": ("navigate", {**SMALL, "horizon": 10, "online": True, "fading": 8, "solved_components": 4}),
    "replay": ("navigate", {**SMALL, "horizon": 10, "budget": 300, "fading": 8, "solved_components": 4, "batch": 4}),
    "shapes": ("classify", {"components": 8}),
}
PICTURES = np.random.RandomState(0).randint(0, 256, (8, 4, 4, 3), np.uint8).repeat(8, 1).repeat(8, 2)
VECTORS = np.random.RandomState(0).randn(8, 5)


def played(agent, env):
    observation, actions = env.reset(seed=0)[0], []
    for _ in range(10):
        actions.append(agent.act(observation))
        observation, *outcome, _ = env.step(actions[-1])
        agent.observe(observation, *outcome)
    return actions


def predicted(regressor):
    rows = regressor.predict({"t": [1, 5]})
    return [rows.prediction, rows.low, rows.high]


ANSWERS = {
    "photos": lambda model: model.predict_proba(PICTURES[6:]),
    "vectors": lambda model: model.predict_proba(VECTORS[6:]),
    "regressor": predicted,
    "policy": lambda model: model.predict(np.float32([[0, 0], [0.2, -0.1]]), deterministic=True)[0],
    "agent": lambda model: played(model, gymnasium.make("mcl/Navigation-v0")),
}


@pytest.fixture(params=["format-2", "format-3"])
def folder(request):
    return FIXTURES / request.param


@pytest.mark.parametrize("name", [name for name in RUNS if name not in ("table", "replay")])
def test_stored_runs_give_their_results_again(name, folder, cli):
    stored, again = Run(folder / name).results, cli("evaluate --json", folder / name).json
    assert again["mean"] == pytest.approx(stored["mean"], rel=0.01)
    assert same_tasks(stored | again, stored)


def test_a_stored_replay_run_gives_its_result_again_and_trains_on_from_its_trials(cli):
    stored = Run(shutil.copytree(FIXTURES / "format-3" / "replay", "run")).results
    assert cli("evaluate run --json").json["mean"] == pytest.approx(stored["mean"], rel=0.01)
    assert cli("resume run --steps 11 --json").json["environment_steps"] == stored["environment_steps"]


def test_a_stored_cross_validated_run_has_its_folds_and_its_weights(folder, cli):
    """Its folds are trained again, which magnifies a CPU's rounding. So the rivals show that the rows are the same."""
    stored, again = Run(folder / "table").results, cli("evaluate --json", folder / "table", "--table", TABLE).json
    assert same_tasks(stored | again, stored)
    for rival in ("process", "mixed"):
        assert again["beside"][rival]["mean"] == pytest.approx(stored["beside"][rival]["mean"], rel=0.01)
    model = Regressor.from_run(folder / "table").fit({"t": [0, 2], "y": [1, 4]})
    expected = json.loads((folder / "answers.json").read_text())["regressor"]
    np.testing.assert_allclose(predicted(model), expected, rtol=1e-3)


@pytest.mark.parametrize("name", ANSWERS)
def test_stored_models_answer_as_they_did(name, folder):
    expected = json.loads((folder / "answers.json").read_text())[name]
    np.testing.assert_allclose(ANSWERS[name](open_model(folder / name)), expected, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    (new := FIXTURES / f"format-{FORMAT}").mkdir()
    os.chdir(new)
    for name, (command, settings) in RUNS.items():
        plan(command, steps=10, validations=1, validation_episodes=4, episodes=10, **settings).run(name)
        shutil.rmtree(Run(name).plots)
    Run("table").config_file.write_text(Run("table").config_file.read_text().replace(str(TABLE), TABLE.name))
    Classifier.from_run("shapes").fit(PICTURES[:6], list("aabbcc")).save("photos")
    Classifier("features").fit(VECTORS[:6], list("aabbcc")).save("vectors")
    Regressor.from_run("table").fit({"t": [0, 2], "y": [1, 4]}).save("regressor")
    Policy.collect(*load("navigation"), gymnasium.make("mcl/Navigation-v0")).save("policy")
    played(agent := Agent.from_run("online"), gymnasium.make("mcl/Navigation-v0"))
    agent.save("agent")
    answers = {name: np.asarray(answer(open_model(name))).tolist() for name, answer in ANSWERS.items()}
    Path("answers.json").write_text(json.dumps(answers) + "\n")
