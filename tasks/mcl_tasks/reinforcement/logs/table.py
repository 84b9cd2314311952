"""A table with one row for each step, as a log."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from numpy.typing import NDArray

from mcl import UserError
from mcl.errors import listed
from mcl_tasks.inputs.tables.columns import MOST_CATEGORIES, categories_of, is_categorical, labels, quantities
from mcl_tasks.inputs.tables.reading import NO_CATEGORY, NO_NUMBER, Sheet
from mcl_tasks.inputs.tables.spellings import truth
from mcl_tasks.reinforcement.actions import Categorical, actions_of
from mcl_tasks.reinforcement.logs.entries import limits, to_flat
from mcl_tasks.reinforcement.logs.log import Episode, Log, Spaces
from mcl_tasks.reinforcement.running import LARGEST
from mcl_tasks.reinforcement.settings import SEVERAL, SINGLE, Settings

Array = NDArray[Any]
STEP = "step"
"""A column of this name, unless it is seen or done, is checked for gaps."""


@dataclass
class Columns:
    task: str | None
    episode: str | None
    reward: str
    terminated: str | None
    x: list[str]
    action: list[str]
    mask: list[str]


def read_table(settings: Settings, spaces: Spaces | None) -> Log:
    """`spaces` are the environment's. Without them, they follow from the columns."""
    sheet, columns = _opened(settings)
    measured = [*dict.fromkeys([*columns.x, *columns.action, columns.reward])]
    _check_finite(sheet, measured)
    named = [name for name in measured if name != columns.reward and is_categorical(sheet, name, settings.categorical)]
    if named and spaces:
        raise UserError(
            f"{sheet.path}: column '{named[0]}' holds categories, and the environment has numbers. Write its numbers."
        )
    _check_filled(sheet, [*measured, columns.task, columns.episode], [*named, columns.task, columns.episode])
    values = quantities(sheet, [name for name in measured if name not in named], settings.decimal)
    for name, numbers in values.items():
        if np.abs(numbers).max() >= LARGEST:
            raise UserError(f"{sheet.cite(name, int(np.abs(numbers).argmax()))} is too large. Keep under {LARGEST:g}.")
    categories = {}
    for name in named:
        categories[name], values[name] = categories_of(sheet, name)
    spaces = spaces or (_observation_space(columns.x, categories), _action_space(columns.action, values, categories))

    x = to_flat(spaces[0], _entries(sheet, columns.x, values, spaces[0], "observation"))
    actions = actions_of(spaces[1]).from_env(_entries(sheet, columns.action, values, spaces[1], "action"))
    masks = _masks(sheet, columns.mask, spaces[1], actions.numpy())
    rewards = torch.tensor(values[columns.reward], dtype=torch.float32)
    terminated = truth(sheet, columns.terminated) if columns.terminated else None
    episodes = [
        Episode(
            task,
            torch.from_numpy(x[np.append(rows, rows[-1])]),  # What was seen after the last step is not in the table.
            actions[rows],
            rewards[rows],
            None if terminated is None else bool(terminated[rows[-1]]),
            None if masks is None else torch.from_numpy(masks[rows]),
        )
        for task, rows in _episodes(sheet, columns, terminated)
    ]
    return Log(str(sheet.path), spaces, episodes, categories)


def _opened(settings: Settings) -> tuple[Sheet, Columns]:
    """A column that is not named has the name of its setting, with a number after it if there may be several."""
    given = {role: getattr(settings, role) for role in (*SINGLE, *SEVERAL)}
    names = [name for role in SINGLE if (name := given[role])] + [
        name for role in SEVERAL for name in given[role] or ()
    ]
    required = [*dict.fromkeys([*names, given["reward"] or "reward"])]
    sheet = Sheet(settings.logs, required, [name for name in (*SINGLE, STEP) if name not in required], settings.sheet)
    for role in SINGLE:
        given[role] = given[role] or (role if role in sheet.columns and role not in names else None)
    for role in SEVERAL:
        given[role] = given[role] or [name for name in sheet.others if re.fullmatch(rf"{role}\d*", name)]
        sheet.take(given[role])
    for role, what in (("x", "what was seen before acting"), ("action", "the action"), ("reward", "the reward")):
        if not given[role]:
            raise UserError(f"Say which columns of {sheet.path} hold {what}: --{role} COLUMN, or {role}= in Python.")
    columns = Columns(**given)
    if not (columns.task or columns.episode or columns.terminated):
        raise UserError(f"Say which column of {sheet.path} tells the tasks apart: --task COLUMN, or task= in Python.")
    if outcomes := {*columns.action, columns.reward, columns.terminated}.intersection(columns.x):
        raise UserError(f"'{min(map(str, outcomes))}' is not known before acting, so it cannot be one of 'x'.")
    if unknown := set(settings.categorical) - {*columns.x, *columns.action}:
        raise UserError(f"'{min(unknown)}' is named as categorical, but is not one of 'x' or 'action'.")
    return sheet, columns


def _check_finite(sheet: Sheet, names: list[str]) -> None:
    for name in names:
        for text in dict.fromkeys(sheet.columns[name]):
            if text.casefold().lstrip("+-") in ("inf", "infinity", "∞"):
                raise UserError(f"{sheet.cite_first(name, text)} is not finite. Correct it, or remove that episode.")


def _check_filled(sheet: Sheet, names: list[str | None], named: list[str | None]) -> None:
    """A step cannot be passed over, since the steps before and after it would then seem to follow each other."""
    for name in filter(None, names):
        missing = NO_CATEGORY if name in named else NO_NUMBER
        for text in dict.fromkeys(sheet.columns[name]):
            if text.casefold() in missing:
                raise UserError(
                    f"{sheet.where(sheet.columns[name].index(text))} has a gap: column '{name}' has no value"
                    f"{f' but {text!r}' if text else ''}. Fill it in, or remove the episode from that step on."
                )


def _observation_space(names: list[str], categories: dict[str, list[str]]) -> Space[Any]:
    """Either way, an observation is a list with a number for each column."""
    if not categories.keys() & names:
        return Box(-np.inf, np.inf, (len(names),))
    return Tuple(Discrete(len(categories[name])) if name in categories else Box(-np.inf, np.inf, ()) for name in names)


def _action_space(names: list[str], values: dict[str, Array], categories: dict[str, list[str]]) -> Space[Any]:
    """Names, and whole numbers with none left out between them, are choices. Other numbers keep to the log's range."""
    seen = [np.unique(values[name]) for name in names]
    if len(names) > 1 and (fixed := [name for name, each in zip(names, seen, strict=True) if len(each) == 1]):
        raise UserError(
            f"The action '{fixed[0]}' is the same in every step, so nothing is known of others. Leave it out."
        )
    least, most = np.array([each[0] for each in seen]), np.array([each[-1] for each in seen])
    if all(len(each) <= MOST_CATEGORIES and np.array_equal(each, int(each[0]) + np.arange(len(each))) for each in seen):
        counts, starts = (most - least + 1).astype(int), least.astype(int)
        return Discrete(counts[0], start=starts[0]) if len(names) == 1 else MultiDiscrete(counts, start=starts)
    if named := categories.keys() & names:
        raise UserError(
            f"The action '{min(named)}' is a choice, and others are quantities, but an agent takes one kind. "
            "Make the others choices too, with --categorical."
        )
    return Box(least, most, dtype=np.float64)


def _entries(sheet: Sheet, names: list[str], values: dict[str, Array], space: Space[Any], what: str) -> Array:
    """[steps, entries], checked against the space. An observation's quantities may pass its bounds."""
    least, most, whole = limits(space)
    if len(names) != len(whole):
        raise UserError(
            f"The environment's {what} is {space}, which takes {len(whole)} columns, but the log gives {len(names)}: "
            f"{listed(names)}. Name one for each entry, in order."
        )
    entries = np.stack([values[name] for name in names], 1)
    rounding = 1e-4 * np.abs(entries)
    outside = (entries + rounding < least) | (entries - rounding > most)
    faults = (outside & (whole | (what == "action"))) | (whole & (entries % 1 != 0))
    if faults.any():
        row, column = np.argwhere(faults)[0]
        raise UserError(f"{sheet.cite(names[column], row)} is no {what} of {space}. Correct it, or check its units.")
    return entries


def _masks(sheet: Sheet, names: list[str], space: Space[Any], codes: Array) -> NDArray[np.bool_] | None:
    if not names:
        return None
    if not isinstance(actions_of(space), Categorical) or len(names) != codes.shape[1]:
        raise UserError(f"{listed(names)} are no masks of {space}. Give one column for each choice of an action.")
    masks = np.stack([truth(sheet, name) for name in names], 1)
    if (codes > masks).any():
        raise UserError(f"{sheet.where(np.argwhere(codes > masks)[0, 0])} has an action that its mask rules out.")
    return masks


def _episodes(sheet: Sheet, columns: Columns, terminated: Array | None) -> list[tuple[object, Array]]:
    """Each episode's task and rows. They may lie among each other, as in a table that is in time order."""
    keys = {role: labels(sheet, name) for role in ("task", "episode") if (name := getattr(columns, role))}
    keys = keys or {"all": [""] * len(sheet.lines)}
    episodes: list[tuple[object, Array]] = []
    for group in sorted(pd.DataFrame(keys).groupby([*keys]).indices.values(), key=lambda rows: rows[0]):
        ends: Any = [] if terminated is None else np.flatnonzero(terminated[group[:-1]]) + 1
        for rows in np.split(group, ends):
            if STEP in sheet.columns and STEP not in (*columns.x, *columns.action):
                _check_unbroken(sheet, rows)
            episodes.append((keys["task"][rows[0]] if "task" in keys else len(episodes), rows))
    return episodes


def _check_unbroken(sheet: Sheet, rows: Array) -> None:
    texts = [sheet.columns[STEP][row] for row in rows]
    if all(map(str.isdecimal, texts)):
        for row, before, now in zip(rows[1:], texts, texts[1:], strict=False):
            if int(now) != int(before) + 1:
                raise UserError(
                    f"{sheet.where(row)} has a gap: step {now} follows step {before}. "
                    "Put the steps in order, or start an --episode there. If that column is no count, rename it."
                )
