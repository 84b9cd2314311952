"""The flags that commands share, and the settings that they amount to."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Method = Annotated[str | None, Option(help="amcl, mcl or a baseline. A wrong name lists those that fit.")]
Preset = Annotated[str | None, Option(help="quick (the default) or paper.")]
Steps = Annotated[int | None, Option(help="Training steps.")]
Seed = Annotated[int | None, Option(help="Seed of the starting weights and the training tasks.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Out = Annotated[Path | None, Option(help="The run folder. By default, a new one in runs/.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings. Flags beat it, and it beats the preset.")]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other setting. It can repeat.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]
Shots = Annotated[int | None, Option(help="Known examples per task, or per class.")]
Ways = Annotated[int | None, Option(help="Classes per episode.")]
Queries = Annotated[int | None, Option(help="Queries per class.")]
Dataset = Annotated[str | None, Option(help="A name from 'mcl data', or a folder of class folders.")]
Backbone = Annotated[str | None, Option(help="conv4, resnet12, a run to start from, a hub model or a model folder.")]
DataDir = Annotated[Path | None, Option(envvar="MCL_DATA_DIR", help="Holds one folder per data set.")]
Env = Annotated[str | None, Option(help="A Gymnasium ID, or module:function in the current folder.")]
Decimal = Annotated[str | None, Option(help="The table's decimal mark, . or , where it is ambiguous.")]
TableFile = Annotated[Path | None, Option("--table", help="A CSV or .xlsx file of many short series.")]


def parse_value(text: str) -> Any:
    """A TOML value such as 0.5, true or [64, 64]. Anything else is text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, [])}


def gather(config: Path | None, assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """The config file's settings, then --set's, then the flags that were given."""
    from mcl import UserError

    pairs: list[tuple[str, Any]] = []
    if config:
        try:
            pairs += tomllib.loads(config.read_text(encoding="utf-8-sig")).items()
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise UserError(f"{config} is not TOML in UTF-8: {error}. Write lines such as: shots = 5") from None
    for assignment in assignments or []:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set expects NAME=VALUE, but got '{assignment}'.")
        pairs.append((name.strip(), parse_value(text.strip())))
    pairs += given(**flags).items()
    return {name.replace("-", "_"): value for name, value in pairs}
