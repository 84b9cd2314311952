"""Which predictor a model file or a run is, and how it takes examples."""

from pathlib import Path
from typing import Any, cast

from mcl import UserError, files
from mcl.storage.runs import Run
from mcl_tasks.classification.classifier.model import Classifier
from mcl_tasks.models import check_free, read_model
from mcl_tasks.regression.regressor import Regressor
from mcl_tasks.reinforcement.online.agent import Agent
from mcl_tasks.reinforcement.policy import Policy

Model = Classifier | Regressor | Agent | Policy

BY_KIND: dict[str, Any] = {"classifier": Classifier, "regressor": Regressor, "agent": Agent, "policy": Policy}
BY_TASKS: dict[str, Any] = {"images": Classifier, "pretraining": Classifier, "table": Regressor, "reinforcement": Agent}


def open_model(path: str | Path, *, device: str = "auto", learner: Any = None, **code: Any) -> Model:
    """The predictor in a model file, or a run's before it has any examples.

    A learner's class or a `pooling` of your own must be given again.
    """
    path = Path(path)
    if is_run := Run(path).metrics_file.exists():
        tasks = Run(path).config["tasks"]["name"]
        if not (cls := BY_TASKS.get(tasks)):
            raise UserError(f"{path} is a run on {tasks}. Give one on images, on a table or on online trials.")
    elif not (cls := BY_KIND.get(kind := read_model(path)[1]["kind"])):
        raise UserError(f"{path} holds a {kind}, which this release does not know. Upgrade mcl-toolkit.")
    options = {"device": device} if cls is Classifier else {}
    model: Model = (cls.from_run if is_run else cls.load)(path, learner=learner, **options, **code)
    return model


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
    device: str = "auto",
    learner: Any = None,
    pooling: Any = None,
    **reading: Any,
) -> Classifier | Regressor:
    """Save a predictor of these examples: class folders, a table, or a folder of photos with a table of `labels`.

    `start` is a run, or a model to add to, and may be `out` itself. `text`, `path` and `label` name columns.
    `reading` is the table's `sheet`, and for a regressor its `decimal` and `dates`.
    """
    examples, out = Path(examples), Path(out)
    with files.locked(out):
        in_place = bool(start and out.is_file() and out.samefile(start))
        if not in_place:
            check_free(out)
        model = starting_model(start, backbone, text, device, learner, pooling)
        if not isinstance(model, Regressor):
            model, sheet = as_classifier(model, start), reading.get("sheet")
            if examples.is_dir() and not labels:
                refuse("class folders", text=text, path=path, label=label, sheet=sheet)
                model.add_folder(examples)
            elif labels:
                model.add_table(labels, column=path, label=label, folder=examples, sheet=sheet)
            else:
                try:
                    model.add_table(examples, column=text or path, label=label, sheet=sheet)
                except UserError as error:
                    raise error if start or text or path else UserError(f"{error}\n{_WAYS}") from None
        else:
            refuse("a regressor", text=text, path=path, label=label, labels=labels)
            cast(Regressor, model).partial_fit(examples, **reading)  # Classifier's bases are untyped.
        model.save(out, overwrite=in_place)
    return model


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
        return Classifier(backbone or ("texts" if text else "photos"), device=device)
    if backbone:
        raise UserError("--from brings its own backbone. Give it or --backbone, but not both.")
    return open_model(start, device=device, learner=learner, **({} if pooling is None else {"pooling": pooling}))


def as_classifier(model: Model, path: str | Path | None) -> Classifier:
    if isinstance(model, Regressor):
        raise UserError(f"{path} predicts numbers, but this needs a classifier.")
    if not isinstance(model, Classifier):
        raise UserError(f"{path} adapts and answers by acting in an environment. Use it from Python.")
    return model


def refuse(what: str, **flags: Any) -> None:
    """A flag that would do nothing is a mistake worth knowing of."""
    for name, value in flags.items():
        if value is not None:
            raise UserError(f"--{name.replace('_', '-')} is not for {what}. Leave it out.")
