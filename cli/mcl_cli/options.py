"""The flags that commands share, and the settings that they amount to."""

import os
import sys
import tomllib
from collections.abc import Sequence
from enum import StrEnum
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from mcl_cli.output import escaped


class Style(StrEnum):
    text = "text"
    markdown = "markdown"
    latex = "latex"


NO_RUN = "Give the folder that a training command printed."

Runs = Annotated[list[Path], Argument(metavar="RUN...", show_default=False)]
Format = Annotated[Style | None, Option("--format", help="Print a table in this form.")]
Method = Annotated[str | None, Option(help="amcl, mcl, a baseline or module:Class. A wrong name lists those that fit.")]
OwnMethod = Annotated[str | None, Option("--method", help="module:Class, if the run was made with your own method.")]
OwnPooling = Annotated[
    list[str] | None,
    Option("--set", metavar="pooling=module:Class", help="If the run was made with your own set function."),
]
OwnDomain = Annotated[str | None, Option("--domain", help="module:Class, if the run was made on your own tasks.")]
OwnMethods = Annotated[list[str] | None, Option("--method", help="module:Class, for each method of your own.")]
OwnDomains = Annotated[list[str] | None, Option("--domain", help="module:Class, for each domain of your own.")]
Preset = Annotated[str | None, Option(help="quick (the default) or paper.")]
Steps = Annotated[int | None, Option(help="Training steps.")]
Seed = Annotated[int | None, Option(help="Seed of the starting weights and the training tasks.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Out = Annotated[Path | None, Option(help="The run folder. By default, a new one in runs/.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings. Flags beat it, and it beats the preset.")]
TensorBoard = Annotated[Path | None, Option(help="Write the figures of training here as they come, for TensorBoard.")]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other setting. It can repeat.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]
Shots = Annotated[int | None, Option(help="Known examples per task, or per class.")]
Ways = Annotated[int | None, Option(help="Classes per episode.")]
Queries = Annotated[int | None, Option(help="Queries per class.")]
Dataset = Annotated[str | None, Option(help="A name from 'mcl data', or a folder of class folders.")]
Backbone = Annotated[str | None, Option(help="conv4, resnet12, a run to start from, a hub model or a model folder.")]
DataDir = Annotated[Path | None, Option(help="Holds one folder per data set. The default is MCL_DATA_DIR.")]
Env = Annotated[str | None, Option(help="A Gymnasium ID, or module:function in the current folder.")]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The table's decimal mark, where it is ambiguous.")]
Dates = Annotated[
    Literal["dmy", "mdy", "ymd"] | None, Option(help="The order of day, month and year, where dates leave it open.")
]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook to read.")]
TableFile = Annotated[Path | None, Option("--table", help="A CSV or .xlsx file of many related tasks.")]


def parse_value(text: str) -> Any:
    """A TOML value such as 0.5, true or [64, 64]. Anything else is text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def parse_values(text: str) -> list[Any]:
    """Values with commas between them."""
    values = parse_value(f"[{text}]")
    return values if isinstance(values, list) else [parse_value(each.strip()) for each in text.split(",")]


def once_each(pairs: list[tuple[str, str]]) -> dict[str, str]:
    """Of two values for one name, one would be passed over."""
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise BadParameter(f"'{name}' is given both as '{values[name]}' and as '{value}'. Give one.")
    return values


def assigned(texts: list[str] | None) -> dict[str, str]:
    """The names and values in flags of the form NAME=VALUE."""
    pairs = []
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise BadParameter(f"expected NAME=VALUE, but got '{text}'.")
        pairs.append((name.strip().replace("-", "_"), value.strip()))
    return once_each(pairs)


def check_found(paths: Sequence[Path | None], remedy: str = "Check the path.") -> None:
    """Refuse a mistyped name before the libraries load. If only some are missing, the work names them, and goes on."""
    named = [path for path in paths if path]
    if named and not any(map(os.path.exists, named)):
        sys.exit(f"Error: There is no file or folder {escaped(str(named[0])[:500])}. {remedy}")


def check_one_form(as_json: bool, other: object, flag: str) -> None:
    if as_json and other:
        raise BadParameter(f"the output has one form. Give --json or {flag}, but not both.")


def record_style(as_json: bool, as_csv: bool) -> str:
    check_one_form(as_json, as_csv, "--csv")
    return "json" if as_json else "csv" if as_csv else "text"


def goal(maximise: bool, minimise: bool) -> Literal["max", "min"] | None:
    if maximise and minimise:
        raise BadParameter("there is one goal. Give --maximise or --minimise, but not both.")
    return "max" if maximise else "min" if minimise else None


def own_pooling(assignments: list[str] | None) -> dict[str, Any]:
    code = assigned(assignments)
    if code.keys() - {"pooling"}:
        raise BadParameter("here --set takes only pooling=module:Class.")
    return code


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, [])}


def gather(config: Path | None, assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """The config file's settings, then --set's, then the flags that were given."""
    check_found([config])
    from mcl import UserError
    from mcl.settings import same_setting

    pairs: list[tuple[str, Any]] = []
    if config:
        try:
            pairs += tomllib.loads(config.read_text(encoding="utf-8-sig")).items()
        except (ValueError, RecursionError) as error:
            raise UserError(f"{config} is not TOML in UTF-8: {error}. Write lines such as: shots = 5") from None
    texts = assigned(assignments)
    for one, other in combinations(texts, 2):
        if same_setting(one, other):
            once_each([(one, texts[one]), (one, texts[other])])
    pairs += [(name, parse_value(text)) for name, text in texts.items()]
    # A method of the user's own may have `steps` too.
    pairs += [("recipe.steps" if name == "steps" else name, value) for name, value in given(**flags).items()]
    return {name.replace("-", "_"): value for name, value in pairs}
