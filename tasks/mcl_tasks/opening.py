"""Which predictor a model file or a run is, and how it takes examples."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeGuard, cast

from mcl import UserError, files
from mcl.storage.models import ModelFile
from mcl.storage.runs import Run
from mcl_tasks.model import Model

if TYPE_CHECKING:
    from mcl_tasks.classification.classifier.model import Classifier
    from mcl_tasks.regression.regressor import Regressor
    from mcl_tasks.reinforcement.agent import Agent
    from mcl_tasks.reinforcement.policy import Policy

BY_KIND = {
    "classifier": "mcl_tasks.classification.classifier.model:Classifier",
    "regressor": "mcl_tasks.regression.regressor:Regressor",
    "agent": "mcl_tasks.reinforcement.agent:Agent",
    "policy": "mcl_tasks.reinforcement.policy:Policy",
}
"""Only the one that is opened is imported, since each brings libraries of its own."""
BY_TASKS = {"images": "classifier", "pretraining": "classifier", "table": "regressor", "reinforcement": "policy"}


def open_model(
    path: str | Path, *, device: str = "auto", learner: Any = None, **code: Any
) -> Classifier | Regressor | Agent | Policy:
    """The predictor in a model file, or a run's before it has any examples.

    A learner's class or a `pooling` of your own must be given again.
    """
    path = Path(path)
    stored = None if Run(path).metrics_file.exists() else ModelFile.read(path)
    if stored is None:
        tasks = Run(path).config["tasks"]
        if tasks["name"] not in BY_TASKS:
            raise UserError(f"{path} is a run on {tasks['name']}. Give one on images, on a table or in an environment.")
        kind = "agent" if tasks.get("online") else BY_TASKS[tasks["name"]]
    elif (kind := stored.kind) not in BY_KIND:
        raise UserError(f"{path} holds a {kind}, which this release does not know. Upgrade mcl-toolkit.")
    cls = resolve_name(BY_KIND[kind])
    if kind == "classifier":
        code["device"] = device
    elif device not in ("auto", "cpu"):
        raise UserError(f"A {cls.__name__} answers on the CPU. Leave out --device.")
    opener = partial(cls._restored, stored) if stored else cls.from_run
    return cast("Classifier | Regressor | Agent | Policy", opener(path, learner=learner, **code))


def adapt(
    examples: str | Path,
    out: str | Path,
    *,
    start: str | Path | None = None,
    backbone: str | Path | None = None,
    text: str | None = None,
    path: str | None = None,
    label: str | None = None,
    labels: str | Path | None = None,
    separator: str | None = None,
    classes: Sequence[str] = (),
    prior: str | None = None,
    html: str | Path | None = None,
    device: str = "auto",
    learner: Any = None,
    pooling: Any = None,
    **reading: Any,
) -> Classifier | Regressor:
    """Save a predictor of these examples: class folders, a table, or a folder of photos with a table of `labels`.

    `start` is a run, or a model to add to, and may be `out` itself. `text`, `path` and `label` name columns.
    `separator` and `classes` are as for `Classifier.add_table`. `html` gets a classifier's contact sheet.
    `reading` is the table's `sheet`, and for a regressor its `decimal` and `dates`.
    """
    examples, out = Path(examples), Path(out)
    with files.locked(out):
        in_place = bool(start and out.is_file() and out.samefile(start))
        if not in_place:
            files.check_free(out)
        model = starting_model(start, backbone, text, device, learner, pooling)
        if is_regressor(model):
            refuse("a regressor", text=text, path=path, label=label, labels=labels, html=html)
            refuse("a regressor", separator=separator, prior=prior, **{"class": classes or None})
            model.partial_fit(examples, **reading)
            model.save(out, overwrite=in_place)
            return model
        classifier, sheet = as_classifier(model, start), reading.pop("sheet", None)
        refuse("a classifier", **reading)
        classifier.set_params(prior=prior or classifier.prior)
        table: dict[str, Any] = {"label": label, "sheet": sheet, "separator": separator, "classes": classes}
        column = item_column(text, path)
        if labels:
            classifier.add_table(labels, column=column, folder=examples, **table)
        elif examples.is_dir():
            refuse("class folders", text=text, path=path, label=label, sheet=sheet, separator=separator)
            classifier.add_folder(examples, classes=classes)
        else:
            try:
                classifier.add_table(examples, column=column, **table)
            except UserError as error:
                raise error if start or column else UserError(f"{error}\n{_WAYS}") from None
        save_with_sheet(classifier, out, html, overwrite=in_place)
    return classifier


def save_with_sheet(classifier: Classifier, out: Path, html: str | Path | None, *, overwrite: bool) -> None:
    """Both files are written, or neither."""
    if html and Path(html).resolve() == out.resolve():
        raise UserError(f"{out} cannot be both the model and the contact sheet. Choose another --html.")
    with files.together():
        if html:
            classifier.write_contact_sheet(html)
        classifier.save(out, overwrite=overwrite)


def item_column(text: str | None, path: str | None) -> str | None:
    if text and path:
        raise UserError("A classifier takes either texts or photos. Give --text or --path, but not both.")
    return text or path


_WAYS = (
    "A table of photos has the columns path and label. Texts need --text COLUMN. "
    "Rows of numbers need --from RUN, a run of 'mcl regress --table'."
)


def starting_model(
    start: str | Path | None,
    backbone: str | Path | None,
    text: str | None,
    device: str,
    learner: Any,
    pooling: Any = None,
) -> Model:
    """What `start` holds, or else a new classifier. To name a column of texts is to ask for their usual backbone."""
    if not start:
        refuse("a new classifier", method=learner, set=pooling)
        return cast(
            Model, resolve_name(BY_KIND["classifier"])(backbone or ("texts" if text else "photos"), device=device)
        )
    if backbone:
        raise UserError("--from brings its own backbone. Give it or --backbone, but not both.")
    return open_model(start, device=device, learner=learner, **({} if pooling is None else {"pooling": pooling}))


def is_regressor(model: Model) -> TypeGuard[Regressor]:
    return model.kind == "regressor"


def as_classifier(model: Model, path: str | Path | None) -> Classifier:
    if is_regressor(model):
        raise UserError(f"{path} predicts numbers, but this needs a classifier.")
    if model.kind != "classifier":
        raise UserError(f"{path} adapts and answers by acting in an environment. Use it from Python.")
    return cast("Classifier", model)


def refuse(what: str, **flags: Any) -> None:
    """A flag that would do nothing is a mistake worth knowing of."""
    for name, value in flags.items():
        if value is not None:
            raise UserError(f"--{name.replace('_', '-')} is not for {what}. Leave it out.")
