"""The library in someone's program and on someone's machine: callbacks, silence, writes, limits and devices."""

import errno
import logging
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import mcl
from mcl import files
from mcl.errors import listed
from mcl.runtime.hardware import pick_device
from mcl.storage.runs import Run
from mcl_tasks import Sinusoid, plan

SHORT = mcl.Recipe(steps=6, batch=2, validations=3, validation_episodes=2, episodes=2)


def trained(**options):
    tasks = Sinusoid()
    return mcl.train(mcl.MCL(tasks.spec), tasks, SHORT, **options)


def test_callbacks_get_every_row_and_cannot_change_it():
    rows = []
    assert trained(out="run", callbacks=[dict.clear, rows.append, lambda row: 0]) == rows == Run("run").history
    assert [row["step"] for row in rows] == [0, 2, 4, 6]


@pytest.mark.parametrize("false", [False, np.False_])
def test_a_callback_stops_a_run_which_can_then_go_on(false):
    rows = []
    stopped = trained(out="run", callbacks=[lambda row: row["step"] < 2 or false, rows.append])
    assert [row["step"] for row in stopped] == [0, 2]
    assert trained(out="run", resume=True, callbacks=[rows.append]) == rows == trained(out="unbroken")
    assert Run("run").results == Run("unbroken").results | {"run": "run"}


def test_quiet_prints_nothing_and_a_programs_own_logging_is_left_alone(capfd, caplog, monkeypatch):
    with caplog.at_level(logging.INFO, "mcl"):
        trained()
    assert "Step 6: validation" in caplog.text
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr(logging.getLogger("mcl"), "propagate", False)  # As if the program had set up no logging.
    trained(quiet=True, out="run")
    assert capfd.readouterr() == ("", "")
    trained()
    assert "Step 6: validation" in capfd.readouterr().err
    assert (logging.getLogger("mcl").handlers, logging.getLogger("mcl").level) == ([], logging.NOTSET)


def test_a_failed_write_is_explained_and_leaves_the_old_file():
    resource = pytest.importorskip("resource")
    files.write_text(path := Path("file"), "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(mcl.UserError, match="Cannot write file: File too large"):
            files.write_tensors(path, {"weights": torch.zeros(1000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_text(), list(Path().iterdir())) == ("old", [path])


def test_a_write_waits_for_a_reader_as_windows_needs(monkeypatch):
    rename, refusals = Path.replace, [PermissionError(errno.EACCES, "Access is denied")]

    def held_open(self, target):
        if refusals:
            raise refusals.pop()
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", held_open)
    files.write_text(Path("file"), "new")
    assert Path("file").read_text() == "new"


def test_a_write_keeps_a_link_and_the_files_permissions():
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    files.write_text(Path("link"), "new")
    assert (Path("real").read_text(), Path("real").stat().st_mode & 0o777) == ("new", 0o600)


def test_writers_under_the_lock_lose_nothing():
    files.write_text(path := Path("file"), "")

    def append(letter):
        with files.locked(path), files.locked(path):
            before = path.read_text()
            time.sleep(0.01)
            files.write_text(path, before + letter)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, "abcdefgh"))
    assert sorted(path.read_text()) == list("abcdefgh")
    assert list(Path().iterdir()) == [path]


def test_runs_that_start_together_get_a_folder_each(monkeypatch):
    experiment, together, folders = plan("regress"), threading.Barrier(2), []

    def train(*arguments, out, **options):
        folders.append(out)
        together.wait(10)
        raise ZeroDivisionError

    monkeypatch.setattr(mcl, "train", train)
    with ThreadPoolExecutor(2) as pool:
        errors = [each.exception() for each in [pool.submit(experiment.run) for _ in range(2)]]
    assert [type(error) for error in errors] == [ZeroDivisionError] * 2
    assert sorted(folder.name for folder in folders) == ["sinusoid-amcl-1", "sinusoid-amcl-2"]


@pytest.mark.parametrize(
    "command",
    [
        *(f"regress --set {name}=1e9" for name in ("batch", "components", "summary_width", "inner_steps", "episodes")),
        *(f"navigate --set {name}=1e9" for name in ("rollouts", "horizon")),
        "regress --set episodes=1e6 --set draws=1e6",
        f"regress --set optimizer={'x' * 100_000}",
        f"regress --method {'x' * 100_000}",
    ],
    ids=lambda command: command[:40],
)
def test_a_size_past_its_limit_is_refused_briefly(command, cli):
    message = cli(command, ok=False).err
    assert len(message) < 2100
    assert re.search("less than or equal to|at most|limit" if "=1e" in command else "should be|Choose one", message)
    assert list(Path().iterdir()) == []


def test_long_lists_and_deep_files_give_short_messages(cli):
    assert listed(range(10**6), 2) == "0, 1 and 999,998 more"
    Path("deep.toml").write_text(f"hidden = {'[' * 5000}{']' * 5000}")
    assert "deep.toml is not TOML" in cli("regress --config deep.toml", ok=False).err


def test_control_codes_do_not_reach_the_terminal(cli):
    outcome = cli("regress --steps 0 --set episodes=2 --set validation_episodes=2 --out", Path("a\x1b[2Jb"))
    for text in (outcome.out, outcome.err, cli("evaluate", Path("no\x1b[2Jb"), ok=False).err):
        assert "\\x1b[2Jb" in text
        assert "\x1b" not in text


def test_a_gpu_without_kernels_is_passed_over_or_refused(monkeypatch, caplog):
    def no_kernels(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernels)
    assert pick_device("auto") == torch.device("cpu")
    assert "no kernel image" in caplog.text
    with pytest.raises(mcl.UserError, match="no kernel image"):
        pick_device("cuda")


def test_a_device_that_cannot_compute_in_double_is_refused(monkeypatch):
    def as_apples(size, dtype=torch.float32, device=None):
        if dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64")
        return torch.zeros(size)

    monkeypatch.setattr(torch, "ones", as_apples)
    with pytest.raises(mcl.UserError, match=r"Device 'mps' does not work here.*float64"):
        pick_device("mps")
