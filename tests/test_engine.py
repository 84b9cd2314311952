"""Training: seeds, best weights, interruptions, divergence and several processes."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import mcl
from mcl.storage.runs import Run
from mcl.training.optimizers import Soap, make_optimizer
from mcl_tasks import Sinusoid, load

SHORT = mcl.Recipe(steps=24, batch=6, validations=4, validation_episodes=8, episodes=8)
FAST = "--set validation_episodes=4 --set episodes=6 --set validations=3"
COMMANDS = {
    "regress": "regress --steps 60 --set batch=7 --set dropout=0.1",
    "navigate": "navigate --steps 9 --rollouts 2 --set batch=3 --set horizon=20 --set query_rollouts=2",
    "online": "navigate --online --env mcl/Grid-v0 --steps 9 --rollouts 2 --set batch=8 --set epochs=1",
    "pretrain": "pretrain --steps 9 --backbone conv4-small --set batch=3 --set group=8",
}


def trained(recipe=SHORT, seed=0, **options):
    tasks = Sinusoid()
    learner = mcl.AMCL(tasks.spec, seed=seed, dropout=0.1)
    return learner, mcl.train(learner, tasks, replace(recipe, seed=seed), **options)


def test_the_same_seed_gives_the_same_result_and_leaves_the_callers_generator_alone():
    before = torch.get_rng_state()
    assert trained()[1] == trained()[1] != trained(seed=1)[1]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("keep", ["best", "last"])
@pytest.mark.usefixtures("without_gpu")
def test_the_chosen_weights_are_kept_and_a_moved_run_opens(keep):
    learner, history = trained(replace(SHORT, rate=0.5, optimizer="adam", schedule="constant", keep=keep), out="run")
    best = min(row["mse"] for row in history)
    assert history[-1]["mse"] > best
    expected = best if keep == "best" else history[-1]["mse"]
    reopened, tasks = load(Path("run").rename("moved"))
    for each in (learner, reopened):
        assert mcl.evaluate(each, tasks, 8, split="val").mean == pytest.approx(expected)


@pytest.mark.parametrize("optimizer", ["soap", "adam", "sgd"])
@pytest.mark.parametrize("writes", [0, 1, 2, 3, 7, 8, 9, 17, 18])
def test_a_crash_at_any_write_resumes_to_the_same_result(optimizer, writes, monkeypatch):
    recipe, rename, left = replace(SHORT, steps=8, optimizer=optimizer), Path.replace, iter(range(writes))
    expected = trained(recipe, out="unbroken")[1]

    def crashing(self, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return rename(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", crashing)
        with pytest.raises(KeyboardInterrupt):
            trained(recipe, out="broken")
    assert trained(recipe, out="broken", resume=True)[1] == expected
    assert Run("broken").model_file.read_bytes() == Run("unbroken").model_file.read_bytes()


@pytest.mark.parametrize(("command", "stop"), [("regress", signal.SIGINT), ("navigate", signal.SIGKILL)])
def test_a_killed_process_resumes_to_the_same_result(command, stop, cli):
    expected = cli(COMMANDS[command], FAST, "--out unbroken --json").json
    words = f"{COMMANDS[command]} {FAST} --out broken".split()
    # A shell's background job inherits an ignored Ctrl-C, so the child takes it back.
    start = "import signal, mcl_cli; signal.signal(signal.SIGINT, signal.default_int_handler); mcl_cli.main()"
    with subprocess.Popen([sys.executable, "-c", start, *words], stderr=subprocess.PIPE, text=True) as process:
        while len(Run("broken").history) < 2 and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert not Run("broken").results_file.exists()
    assert cli("resume broken --json").json == expected | {"run": "broken"}
    assert Run("broken").history == Run("unbroken").history


def test_divergence_stops_the_run_and_keeps_good_weights():
    with pytest.raises(mcl.UserError, match=r"diverged by step \d+.*best weights"):
        trained(replace(SHORT, optimizer="sgd", rate=1e6, clip=0), out="run")
    assert all(weight.isfinite().all() for weight in load("run")[0].parameters())


def test_a_run_is_guarded():
    trained(out="run")
    with pytest.raises(mcl.UserError, match="already holds a run"):
        trained(out="run")
    with pytest.raises(mcl.UserError, match="started with seed = 0, not 1"):
        trained(out="run", seed=1, resume=True)
    with pytest.raises(mcl.UserError, match="started with shots = 5, not 6"):
        mcl.train(mcl.AMCL(Sinusoid().spec), Sinusoid(shots=6), SHORT, out="run", resume=True)
    with Run("run").held(), pytest.raises(mcl.UserError, match="Another process"):
        trained(out="run", resume=True)


def test_damaged_and_newer_runs_are_named():
    trained(out="run")
    run = Run("run")
    run.model_file.write_bytes(run.model_file.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(mcl.UserError, match=r"model\.safetensors is damaged"):
        load("run")
    run.config_file.write_text(json.dumps(run.config | {"format": 99}))
    with pytest.raises(mcl.UserError, match=r"format 99.*Upgrade"):
        load("run")


def torchrun(*arguments, program="-m mcl_cli"):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} {program}"
    words = " ".join([launcher, *arguments]).split()
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=200, check=False, env=env)


SEVERAL_COMMANDS = """
import atexit, sys, weakref, torch, mcl_cli

atexit.register(lambda: print("ended" if group() is None else "alive", file=sys.stderr))
for line in open("commands").readlines():
    sys.argv = ["mcl", *line.split()]
    try:
        mcl_cli.main()
    except SystemExit as stop:
        if stop.code:
            raise
group = weakref.ref(torch.distributed.group.WORLD)
"""


@pytest.mark.usefixtures("without_gpu")
def test_two_processes_make_the_same_updates_as_one_and_end_their_group(cli):
    """One launch runs every command, since it takes longer than they do."""
    plain = f"{FAST} --steps 3 --set optimizer=sgd --set rate=0.1 --json"
    commands = {
        name: re.sub(r"--steps \d+|--set dropout=\S+", "", command) + f" {plain}" for name, command in COMMANDS.items()
    }
    commands["pretrain"] += " --set mixed_precision=false"  # bf16 rounds each process's share of a gradient on its own.
    Path("commands").write_text("\n".join(f"{command} --out two-{name}" for name, command in commands.items()))
    Path("several.py").write_text(SEVERAL_COMMANDS)
    launch = torchrun(program="several.py")
    assert (launch.returncode, launch.stderr.count("ended"), launch.stdout.count('"run"')) == (0, 2, 4), launch.stderr
    for name, command in commands.items():
        cli(command, "--out", name)
        one, two = Run(name), Run(f"two-{name}")
        assert two.results["mean"] == pytest.approx(one.results["mean"], rel=1e-3), name
        for first, second in zip(one.history, two.history, strict=True):
            assert first == pytest.approx(second, rel=1e-3, abs=1e-5), name
        torch.testing.assert_close(two.best_weights(), one.best_weights(), atol=1e-5, rtol=1e-4)


def test_soap_solves_a_rotated_ill_conditioned_problem_that_adam_cannot():
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(10, 10)).Q * torch.logspace(0, -2.5, 10)
    target, errors = torch.randn(10, 10), {}
    for name in ("soap", "adam"):
        weight = torch.zeros(10, 10, requires_grad=True)
        optimizer = Soap([{"params": [weight]}], 0.1) if name == "soap" else torch.optim.Adam([weight], 0.1)
        for step in range(400):
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 400)
            optimizer.zero_grad()
            ((weight - target) @ mixing).square().sum().backward()
            optimizer.step()
        errors[name] = (weight - target).norm()
    assert errors["soap"] < errors["adam"] / 10


@pytest.mark.parametrize("momentum", [None, 0.0, 0.8])
@pytest.mark.parametrize(("name", "usual", "memory"), [("soap", 0.95, 0.99), ("adam", 0.9, 0.999), ("sgd", 0.9, None)])
def test_momentum_follows_each_optimisers_equations(name, usual, memory, momentum):
    weights = torch.nn.ParameterList([torch.zeros(())])
    optimizer = make_optimizer(weights, mcl.Recipe(optimizer=name, rate=1.0, momentum=momentum))
    kept, mean, square, expected = usual if momentum is None else momentum, 0, 0, 0
    for step, gradient in enumerate([1.0, -2.0, 0.5], 1):
        weights[0].grad = torch.tensor(gradient)
        optimizer.step()
        mean = kept * mean + gradient
        if name == "sgd":
            expected -= gradient + kept * mean
        else:
            square = memory * square + (1 - memory) * gradient**2
            expected -= mean * (1 - kept) / (1 - kept**step) / (square / (1 - memory**step)) ** 0.5
        assert weights[0].item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.usefixtures("without_gpu")
def test_when_a_worker_dies_the_job_ends_and_one_process_finishes_it(cli):
    Path("fragile.py").write_text(
        "import os, pathlib, gymnasium\n"
        "def die_once_a_checkpoint_exists(reward):\n"
        "    metrics = pathlib.Path('two/metrics.jsonl')\n"
        "    if os.environ.get('RANK') == '1' and metrics.exists() and metrics.read_text().count('step') > 1:\n"
        "        os._exit(9)\n"
        "    return reward\n"
        "def make():\n"
        "    env = gymnasium.make('mcl/Navigation-v0')\n"
        "    return gymnasium.wrappers.TransformReward(env, die_once_a_checkpoint_exists)\n"
    )
    settings = f"{COMMANDS['navigate']} {FAST} --env fragile:make --set optimizer=sgd --json"
    assert torchrun(settings, "--out two").returncode != 0
    assert not Run("two").trained
    resumed = cli("resume two --env fragile:make --json").json
    assert resumed["mean"] == pytest.approx(cli(settings, "--out one").json["mean"], rel=1e-3)
