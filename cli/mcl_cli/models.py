"""The commands that make, use, correct and export a saved predictor."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Exit, Option

from mcl_cli import options as o
from mcl_cli.output import emit, working
from mcl_cli.records import Record, arriving_lines, emit_records

if TYPE_CHECKING:
    from mcl_tasks import Classifier

NO_MODEL = "Check the path, or make a model with: mcl adapt EXAMPLES --out MODEL"

Model = Annotated[Path, Argument(help="What 'mcl adapt' saved.", show_default=False)]
Inputs = Annotated[list[Path], Argument(metavar="INPUT...", help="Photos, folders of photos, or tables.")]
Backbone = Annotated[str | None, Option(help="Another hub model or model folder, for photos or texts.")]
Text = Annotated[str | None, Option(metavar="COLUMN", help="The table's column of texts.")]
Paths = Annotated[str | None, Option("--path", metavar="COLUMN", help="The table's column of photos' paths.")]
Html = Annotated[Path | None, Option(help="Write a contact sheet, on which to look over and label the items.")]
Classes = Annotated[
    list[str] | None, Option("--class", metavar="NAME", help="A class to know by its name alone. It can repeat.")
]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]
Threshold = Annotated[
    float | None, Option(min=0, max=1, help="Items less familiar than this are unknown. 0 turns that off.")
]


def suggest(
    inputs: Inputs,
    count: Annotated[int | None, Option(min=1, help="How many to name: 30 photos or texts, or 1 row.")] = None,
    start: Annotated[
        Path | None, Option("--from", exists=True, help="A model whose examples to take account of, or a run.")
    ] = None,
    maximise: Annotated[bool, Option("--maximise", help="Name the rows that promise the highest target.")] = False,
    minimise: Annotated[bool, Option("--minimise", help="Name the rows that promise the lowest target.")] = False,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    backbone: Backbone = None,
    classes: Classes = None,
    text: Text = None,
    path: Paths = None,
    sheet: o.Sheet = None,
    html: Html = None,
    method: o.OwnMethod = None,
    pooling: o.OwnPooling = None,
    device: o.Device = "auto",
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, with an empty column for the labels.")] = False,
    as_json: o.Json = False,
) -> None:
    """Name the photos or texts that are most worth labelling, or the experiments to run next."""
    style, goal = o.record_style(as_json, as_csv), o.goal(maximise, minimise)
    o.check_found(inputs)
    with working():
        from mcl_tasks.opening import as_classifier, is_regressor, item_column, refuse, starting_model

        model = starting_model(start, backbone, text, device, method, **o.own_pooling(pooling))
        if is_regressor(model):
            refuse("a regressor", text=text, path=path, html=html, **{"class": classes})
            if len(inputs) > 1:
                raise BadParameter("the candidates are one table. Join these into one.")
            records = model.suggestions(inputs[0], count or 1, goal, sheet=sheet, decimal=decimal, dates=dates)
        else:
            classifier = as_classifier(model, start)
            refuse("a classifier", maximise=maximise or None, minimise=minimise or None, decimal=decimal, dates=dates)
            if classes:
                classifier.add_classes(*classes)
            records = classifier.suggestions(inputs, count or 30, column=item_column(text, path), sheet=sheet)
            if html:
                classifier.write_contact_sheet(html, suggestions=records)
    if is_regressor(model) or as_json:
        emit_records(records, style)
    elif as_csv:
        emit_records((each | {"label": ""} for each in records), style)
    else:
        emit(None, [each.get("path") or _row(each) for each in records], False)


def _row(record: Record) -> str:
    return f"line {record['line']}: {' '.join(' '.join(record['inputs'].values()).split())}"


def adapt(
    examples: Annotated[
        Path, Argument(exists=True, help="A folder of class folders, or a table of photos' paths, texts or rows.")
    ],
    out: Annotated[Path, Option(help="The model file to write.")],
    start: Annotated[
        Path | None, Option("--from", exists=True, help="A run to use, or a model to add these examples to.")
    ] = None,
    backbone: Backbone = None,
    text: Text = None,
    path: Paths = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The table's column of labels.")] = None,
    labels: Annotated[Path | None, Option(help="A table that labels the photos in the folder EXAMPLES.")] = None,
    separator: Annotated[str | None, Option(help="What stands between several labels in one cell.")] = None,
    classes: Classes = None,
    prior: Annotated[
        Literal["equal", "counts"] | None,
        Option(help="Whether classes are equally likely, or as their examples' counts."),
    ] = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    html: Html = None,
    method: o.OwnMethod = None,
    pooling: o.OwnPooling = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Turn a few labelled photos, texts or rows into a saved predictor."""
    with working():
        from mcl_tasks.opening import adapt, as_classifier, is_regressor

        columns = o.given(text=text, path=path, label=label, labels=labels, sheet=sheet, decimal=decimal, dates=dates)
        others: dict[str, Any] = {"html": html, "learner": method} | o.own_pooling(pooling)
        others |= o.given(separator=separator, classes=classes, prior=prior)
        model = adapt(examples, out, start=start, backbone=backbone, device=device, **others, **columns)
        if not is_regressor(model):
            value, lines = _about_classifier(as_classifier(model, out))
        else:
            counts = model.counts_
            value, lines = {"series": counts}, [f"Adapted to {sum(counts.values())} rows of {len(counts)} series."]
    emit(value | {"model": str(out)}, [*lines, f"Model: {out}"], as_json)


def _about_classifier(model: "Classifier") -> tuple[dict[str, Any], list[str]]:
    from mcl.errors import listed

    review, classes = model.review_, model.classes_.tolist()
    lines = [f"{len(classes)} classes: {listed(classes, 50)}"]
    if review.accuracy is None:
        lines.append("No leave-one-out accuracy: that needs two classes with an example to spare.")
    elif model.separator_:
        lines.append(f"Leave-one-out micro-F1: {review.accuracy:.1%} on {review.tested} examples")
    else:
        lines.append(
            f"Leave-one-out accuracy: {review.accuracy:.1%} of {review.tested} examples, with classes counting alike"
        )
    if review.too_small:
        lines.append(f"  Too few examples to judge: {listed(review.too_small, 20)}")
    lines += [f"  {label} taken for {guess}: {count}" for label, guess, count in review.confused[:5]]
    for name, _, guess in review.suspects:
        lines.append(f"  Check the label of {listed([name])}: it looks like {_written(guess, model)}")
    if not review.calibrated:
        lines.append("Too few examples to calibrate: read the probabilities as a ranking only.")
    return {"classes": classes, **asdict(review)}, lines


def _written(labelling: Any, model: "Classifier") -> str:
    return model.separator_.join(map(str, labelling)) if model.separator_ else str(labelling)


def predict(
    model: Model,
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Photos, folders of photos, or tables; or - for standard input.")
    ],
    threshold: Threshold = None,
    text: Text = None,
    path: Paths = None,
    sort_into: Annotated[Path | None, Option(help="Copy the photos into one folder per class, in this one.")] = None,
    html: Html = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    level: Annotated[float | None, Option(help="The share of rows that the interval should hold: 0.9.")] = None,
    plot: Annotated[Path | None, Option(help="Draw each series with its known rows and its band.")] = None,
    method: o.OwnMethod = None,
    pooling: o.OwnPooling = None,
    device: o.Device = "auto",
    as_csv: Csv = False,
    as_json: o.Json = False,
) -> None:
    """Label photos or texts, or predict a table's rows. A failure is reported by name, and the others go on."""
    stdout, style, separator = sys.stdout, o.record_style(as_json, as_csv), None
    if (piped := Path("-") in inputs) and len(inputs) > 1:
        raise BadParameter("- stands for standard input, and takes no files beside it.")
    o.check_found([model], NO_MODEL)
    if not piped and style == "text":  # The other forms give each missing file a record.
        o.check_found(inputs)
    with working():
        from mcl_tasks.opening import as_classifier, is_regressor, item_column, open_model, refuse

        if piped:
            refuse("standard input", text=text, path=path, sort_into=sort_into, html=html, sheet=sheet, plot=plot)
        opened = open_model(model, device=device, learner=method, **o.own_pooling(pooling))
        if is_regressor(opened):
            refuse("a regressor", threshold=threshold, text=text, path=path, sort_into=sort_into, html=html)
            options = o.given(sheet=sheet, decimal=decimal, dates=dates, level=level, plot=plot)
            records = opened.answers(arriving_lines(), **options) if piped else opened.records(inputs, **options)
        else:
            classifier = as_classifier(opened, model).set_params(**o.given(threshold=threshold))
            refuse("a classifier", decimal=decimal, dates=dates, level=level, plot=plot)
            options, separator = (
                o.given(column=item_column(text, path), sheet=sheet, sort_into=sort_into, html=html),
                classifier.separator_,
            )
            records = classifier.answers(arriving_lines()) if piped else classifier.records(inputs, **options)
        with redirect_stdout(stdout):  # The records are made as they are printed.
            failures = emit_records(records, style, separator=separator, at_once=piped)
    if failures:
        raise Exit(1)


def edit(
    model: Model,
    relabel: Annotated[list[str] | None, Option(metavar="EXAMPLE=CLASS", help="Give an example another label.")] = None,
    remove: Annotated[list[str] | None, Option(metavar="EXAMPLE", help="Forget an example.")] = None,
    rename: Annotated[list[str] | None, Option(metavar="OLD=NEW", help="Rename a class, or merge two.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="CLASS", help="Forget a class and its examples.")] = None,
    out: Annotated[Path | None, Option(help="Write a new model file, and leave this one.")] = None,
    html: Html = None,
    method: o.OwnMethod = None,
    pooling: o.OwnPooling = None,
    as_json: o.Json = False,
) -> None:
    """Correct a classifier's examples and classes, or list them. An EXAMPLE is a name, a path, a text or a number.

    Each flag can repeat. Examples are changed before classes, and either all are saved or none.
    """
    changed, relabelled, renamed = relabel or remove or rename or drop or out, _pairs(relabel), _pairs(rename)
    o.check_found([model], NO_MODEL)
    with working():
        from mcl.files import locked
        from mcl_tasks import Classifier
        from mcl_tasks.opening import save_with_sheet

        with locked(out or model):
            classifier = Classifier.load(model, learner=method, **o.own_pooling(pooling))
            if changed:
                classifier.relabel(relabelled, remove=remove or ()).rename(renamed).drop(*drop or ())
                in_place = not out or out.resolve() == model.resolve()
                save_with_sheet(classifier, out or model, html, overwrite=in_place)
            elif html:
                classifier.write_contact_sheet(html)
        value, lines = _about_classifier(classifier)
    if changed:
        emit(value | {"model": str(out or model)}, [*lines, f"Model: {out or model}"], as_json)
    else:
        listing = [
            f"{at:>5}  {_written(each.label, classifier):<24} {each.name[:100]}"
            for at, each in enumerate(classifier.examples_)
        ]
        emit(value | {"examples": [*map(asdict, classifier.examples_)]}, [*listing, *lines], as_json)


def _pairs(texts: list[str] | None) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in texts or ()]
    for pair in pairs:
        if not all(pair):
            raise BadParameter(f"expected a name, an equals sign and a class, but got '{''.join(pair)}'.")
    return o.once_each([(old, new) for old, _, new in pairs])


def export(
    model: Annotated[Path, Argument(help="A model file, or a run.", show_default=False)],
    out: Annotated[Path, Option(help="The .onnx file to write.")],
    series: Annotated[str | None, Option(help="Which series to predict, if a regressor knows several.")] = None,
    method: o.OwnMethod = None,
    pooling: o.OwnPooling = None,
) -> None:
    """Write a model as ONNX, for use without this package."""
    o.check_found([model], NO_MODEL)
    with working():
        from mcl_tasks.opening import is_regressor, open_model, refuse

        opened = open_model(model, device="cpu", learner=method, **o.own_pooling(pooling))
        if not is_regressor(opened):
            refuse(f"a {opened.kind}", series=series)
        opened.export(out, **o.given(series=series))
    emit(None, [f"Wrote {out}"], False)


COMMANDS = (suggest, adapt, predict, edit, export)
