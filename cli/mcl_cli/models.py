"""The commands that make, use and export a saved predictor."""

from collections.abc import Iterator
from dataclasses import asdict
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from mcl_cli import options as o
from mcl_cli.output import emit, working
from mcl_cli.records import emit_records

if TYPE_CHECKING:
    from mcl_tasks import Classifier, Regressor

Model = Annotated[Path, Argument(help="What 'mcl adapt' saved.", show_default=False)]
Threshold = Annotated[
    float | None, Option(min=0, max=1, help="Photos less familiar than this are unknown. 0 turns that off.")
]


def adapt(
    examples: Annotated[Path, Argument(exists=True, help="A folder of class folders, or a table of a few rows.")],
    out: Annotated[Path, Option(help="The model file to write.")],
    start: Annotated[
        Path | None, Option("--from", exists=True, help="A run to use, or a model to add these examples to.")
    ] = None,
    backbone: Annotated[str | None, Option(help="Another hub model or model folder, for photos.")] = None,
    decimal: o.Decimal = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Turn a few labelled photos or rows into a saved predictor."""
    with working():
        from mcl import UserError
        from mcl_tasks import Classifier, Regressor
        from mcl_tasks.models import check_free

        in_place = bool(start and out.is_file() and out.samefile(start))
        if not in_place:
            check_free(out)
        if backbone and (start or not examples.is_dir()):
            raise UserError("--backbone is for photos, and --from brings its own. Give one of the two.")
        model: Classifier | Regressor
        if examples.is_dir():
            if start:
                model = (Classifier.from_run if start.is_dir() else Classifier.load)(start, device=device)
            else:
                model = Classifier(**o.given(backbone=backbone), device=device)
            value, lines = _about_classifier(model.add_folder(examples))
        elif start:
            model = (Regressor.from_run if start.is_dir() else Regressor.load)(start)
            counts = model.partial_fit(examples, decimal=decimal).counts_
            value, lines = {"series": counts}, [f"Adapted to {sum(counts.values())} rows of {len(counts)} series."]
        else:
            raise UserError("Rows need --from RUN, a run of 'mcl regress --table'. Photos go in a folder per class.")
        model.save(out, overwrite=in_place)
    emit(value | {"model": str(out)}, [*lines, f"Model: {out}"], as_json)


def _about_classifier(model: "Classifier") -> tuple[dict[str, Any], list[str]]:
    review, classes = model.review_, model.classes_.tolist()
    lines = [f"{len(classes)} classes: {', '.join(map(str, classes))}"]
    if review.accuracy is None:
        lines.append("No leave-one-out accuracy: no example can be spared.")
    else:
        lines.append(f"Leave-one-out accuracy: {review.accuracy:.1%} of {review.tested} photos")
    lines += [f"  {label} taken for {guess}: {count}" for label, guess, count in review.confused[:5]]
    lines += [f"  Check the label of {name}: it looks like {guess}" for name, _, guess in review.suspects]
    if not review.calibrated:
        lines.append("Too few photos to calibrate: read the probabilities as a ranking only.")
    return {"classes": classes, **asdict(review)}, lines


def predict(
    model: Model,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Photos, folders of photos, or tables.")],
    threshold: Threshold = None,
    decimal: o.Decimal = None,
    device: o.Device = "auto",
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: o.Json = False,
) -> None:
    """Label photos, or predict a table's rows. A failure is reported by name, and the others go on."""
    with working():
        from mcl_tasks import Classifier, Regressor
        from mcl_tasks.models import read_model

        if read_model(model)[1]["kind"] == "regressor":
            records = _row_records(Regressor.load(model), inputs, decimal)
        else:
            classifier = Classifier.load(model, device=device)
            classifier.threshold = classifier.threshold if threshold is None else threshold
            records = _photo_records(classifier, inputs)
    if emit_records(records, "json" if as_json else "csv" if as_csv else "text"):
        raise Exit(1)


def _photo_records(model: "Classifier", inputs: list[Path]) -> Iterator[dict[str, Any]]:
    from mcl import UserError
    from mcl.progress import console
    from mcl_tasks.inputs.images.reading import image_files

    for path in inputs:
        if path.is_dir() and not next(image_files(path), None):
            raise UserError(f"{path} holds no photos. Check the path.")
    if not model.review_.calibrated:
        console.print("This model had too few photos to calibrate: read the probabilities as a ranking only.")
    failed = dict.fromkeys(("label", "best", "probability", "familiarity"))
    return (
        {"path": str(path)} | (failed | {"error": str(verdict)} if isinstance(verdict, UserError) else asdict(verdict))
        for path, verdict in model.stream(
            file for path in inputs for file in (image_files(path) if path.is_dir() else [path])
        )
    )


def _row_records(model: "Regressor", inputs: list[Path], decimal: Any) -> Iterator[dict[str, Any]]:
    from mcl import UserError

    failed = dict.fromkeys(("prediction", "low", "high"))
    for path in inputs:
        try:
            result = model.predict(path, decimal=decimal)
        except (UserError, OSError) as error:
            yield failed | {"error": str(error)}
            continue
        for index, line in enumerate(result.rows.lines):
            record = {"line": line, "inputs": {name: cells[index] for name, cells in result.rows.columns.items()}}
            if isnan(result.prediction[index]):
                yield record | failed | {"error": f"{path}, line {line} has an empty input."}
            else:
                yield record | {name: float(getattr(result, name)[index]) for name in failed}


def export(model: Model, out: Annotated[Path, Option(help="The .onnx file to write.")]) -> None:
    """Write a photo classifier as ONNX, for use without this package."""
    with working():
        from mcl_tasks import Classifier

        Classifier.load(model, device="cpu").export(out)
    print(f"Wrote {out}")


COMMANDS = (adapt, predict, export)
