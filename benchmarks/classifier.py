"""The default classifier beside cosine prototypes and tuned, balanced logistic regression, on the same features.

python benchmarks/classifier.py DATA [photos] [unequal] [texts] [several] [names] [loading]

DATA holds eurosat, textures and clothing as class folders, intents/banking77-{train,test}.csv and nlupp-banking.csv.
"""

import logging
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize

from mcl import Score
from mcl_tasks import Classifier
from mcl_tasks.classification.classifier.knowledge import WITH_TEXT_TOWER
from mcl_tasks.inputs.images.reading import image_files

PHOTO_SETS, PHOTO_DRAWS, TEXT_DRAWS, BUDGET = ("eurosat", "textures", "clothing"), 30, 5, 30


def rivals(known, labels, asked):
    """Each rival's answers and familiarity, from unit features."""
    classes = np.unique(labels)
    cosines = asked @ normalize([known[labels == label].mean(0) for label in classes]).T
    logistic = LogisticRegression(C=100, class_weight="balanced", max_iter=300)
    if (folds := min(*np.unique(labels, return_counts=True)[1], 3)) > 1:  # Otherwise there are no folds to tune on.
        logistic = GridSearchCV(logistic, {"C": [1, 10, 100, 1000]}, cv=folds, scoring="balanced_accuracy")
    shares = logistic.fit(known, labels).predict_proba(asked)
    return {
        name: (classes[values.argmax(1)], values.max(1))
        for name, values in (("cosine prototypes", cosines), ("logistic regression", shares))
    }


def calibration_error(right, confidence):
    """Over 10 equal bins."""
    return np.abs(np.bincount((confidence * 10).astype(int).clip(max=9), right - confidence)).sum() / len(right)


def draw(labels, shots, rng):
    return np.concatenate([rng.permutation(np.flatnonzero(labels == each))[:shots] for each in np.unique(labels)])


class Trials:
    def __init__(self, backbone, items, labels):
        self.model, self.items, self.labels = Classifier(backbone), np.array(items, object), np.array(labels)
        self.units = normalize(self.model.transform(items))

    def ours(self, known, asked, labels):
        verdicts = [verdict for _, verdict in self.model.fit(self.items[known], labels).stream(self.items[asked])]
        return pd.DataFrame(map(vars, verdicts))

    def answers(self, known, asked):
        self.verdicts = self.ours(known, asked, self.labels[known])
        theirs = rivals(self.units[known], self.labels[known], self.units[asked])
        return {"mcl": (self.verdicts.best.to_numpy(), self.verdicts.familiarity.to_numpy()), **theirs}

    def accuracies(self, known, asked):
        return {name: np.mean(best == self.labels[asked]) for name, (best, _) in self.answers(known, asked).items()}

    def shots(self, known, asked, title):
        yield from ((title, name, 100 * value) for name, value in self.accuracies(known, asked).items())
        right, confidence = (self.verdicts.best == self.labels[asked]).to_numpy(), self.verdicts.probability.to_numpy()
        yield f"{title}: calibration error", "mcl", calibration_error(right, confidence)
        yield f"{title}: % called unknown", "mcl", 100 * self.verdicts.label.isna().mean()


def photo_draw(trials, number):
    """The photos that are not labelled are the queries. Suggestions come from a pile of two thirds of the photos."""
    rng, labels = np.random.default_rng(number), trials.labels
    everything, known = np.arange(len(labels)), draw(labels, 5, rng)
    asked = np.setdiff1d(everything, known)
    yield from trials.shots(known, asked, "5-shot accuracy")

    new = np.unique(labels)[number % len(np.unique(labels))]
    for name, (_, familiarity) in trials.answers(known[labels[known] != new], asked).items():
        yield "A left-out class, AUROC", name, roc_auc_score(labels[asked] != new, familiarity)

    asked, pile = np.split(rng.permutation(everything), [len(labels) // 3])
    chosen = pile[Classifier().suggest(trials.items[pile], BUDGET)]
    suggested, random = trials.accuracies(chosen, asked), trials.accuracies(pile[:BUDGET], asked)
    for name in suggested:
        yield f"{BUDGET} random photos labelled", name, 100 * random[name]
        yield f"Points gained by {BUDGET} suggested ones", name, 100 * (suggested[name] - random[name])


def photo_set(data, name, backbone="photos"):
    paths = list(image_files(data / name))
    return Trials(backbone, paths, [path.parent.name for path in paths])


def over_sets(sets, one_draw, draws):
    """Each figure is the mean of the sets, and its interval is over the draws."""
    results = defaultdict(lambda: defaultdict(list))
    for data_set, trials in sets.items():
        for number in range(draws):
            for measure, name, value in one_draw(trials, number):
                results[measure, name][data_set].append(value)
    for (measure, name), values in results.items():
        each = ", ".join(f"{data_set} {np.mean(values[data_set]):.3g}" for data_set in sets)
        print(Score(f"{measure}, {name}:", np.mean([*values.values()], 0)), each, flush=True)


def photos(data):
    over_sets({name: photo_set(data, name) for name in PHOTO_SETS}, photo_draw, PHOTO_DRAWS)


def unequal_draw(trials, number):
    """Ten classes, half of them large, with 15 queries of each. The names are codes, so that they help no one."""
    rng = np.random.default_rng(number)
    for small in (2, 1):
        pools = [
            rng.permutation(np.flatnonzero(trials.labels == each))
            for each in rng.permutation(np.unique(trials.labels))[:10]
        ]
        known = np.concatenate([pool[:size] for pool, size in zip(pools, [30, small] * 5, strict=True)])
        for name, accuracy in trials.accuracies(known, np.concatenate([pool[-15:] for pool in pools])).items():
            yield f"30 or {small}, balanced accuracy", name, 100 * accuracy
        if small > 1:
            yield "30 or 2, the review's own estimate", "mcl", 100 * trials.model.review_.accuracy


def unequal(data):
    bank = pd.read_csv(data / "intents" / "banking77-train.csv")
    bank = bank[bank.label.isin(sorted(set(bank.label))[::5])].groupby("label").head(80)
    sets = {name: photo_set(data, name) for name in PHOTO_SETS[:2]}
    over_sets(sets | {"banking": Trials("texts", [*bank.text], pd.factorize(bank.label)[0])}, unequal_draw, 20)


def names_draw(trials, number):
    known = draw(trials.labels, 1, np.random.default_rng(number))
    asked, codes = np.setdiff1d(np.arange(len(trials.labels)), known), np.unique(trials.labels, return_inverse=True)[1]
    accuracies = trials.accuracies(known, asked)
    accuracies["mcl without names"] = np.mean(trials.ours(known, asked, codes[known]).best == codes[asked])
    accuracies["mcl's gain from names"] = accuracies["mcl"] - accuracies["mcl without names"]
    bare = Classifier(WITH_TEXT_TOWER).add_classes(*np.unique(trials.labels).tolist())
    accuracies["the names alone"] = bare.score(trials.items[asked], trials.labels[asked])
    yield from (("1 shot", name, 100 * accuracy) for name, accuracy in accuracies.items())


def names(data):
    over_sets({"clothing": photo_set(data, "clothing", WITH_TEXT_TOWER)}, names_draw, PHOTO_DRAWS)


def several(data, known=250):
    """The first rows are known, and the others asked. The interval is from resampling those."""
    rows = pd.read_csv(data / "nlupp-banking.csv", keep_default_na=False)
    marks = rows.labels.str.get_dummies(";")
    x, y = normalize(Classifier("texts").transform(rows.text)), marks.to_numpy()
    said = {
        name: Classifier("texts").fit(rows.text[:known], given[:known]).predict(rows.text[known:])
        for name, given in (("mcl", marks), ("mcl without names", y))
    }
    logistic = OneVsRestClassifier(LogisticRegression(class_weight="balanced", max_iter=300))
    logistic = GridSearchCV(logistic, {"estimator__C": [1, 10, 100, 1000]}, cv=3, scoring="f1_micro")
    with warnings.catch_warnings(action="ignore"):  # Some labels have no example in a fold.
        said["logistic regression"] = logistic.fit(x[:known], y[:known]).predict(x[known:])
    cosines = x @ normalize(y[:known].T @ x[:known]).T
    cut = max(np.linspace(0.2, 0.9, 36), key=lambda each: f1_score(y[:known], cosines[:known] > each, average="micro"))
    said["cosine prototypes"] = cosines[known:] > cut
    resampled = np.random.default_rng(0).integers(len(y) - known, size=(1000, len(y) - known))
    for name, answers in said.items():
        hits, sizes = (answers * y[known:]).sum(1), answers.sum(1) + y[known:].sum(1)
        interval = 1.96 * (2 * hits[resampled].sum(1) / sizes[resampled].sum(1)).std()
        print(f"Micro-F1, {name}: {2 * hits.sum() / sizes.sum():.3f} ± {interval:.3f}", flush=True)


def loading(data, count=50_000):
    """Ten classes of plain features, two of them rare."""
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(10, 384)), np.r_[np.arange(count - 20) % 8, [8, 9] * 10]
    asked = np.repeat(range(10), 100)
    x, new = (centres[each] + rng.normal(0, 4, (len(each), 384)) for each in (y, asked))
    with TemporaryDirectory() as folder:
        times = [process_time()]
        Classifier("features").fit(x, y).save(Path(folder) / "model")
        times.append(process_time())
        model = Classifier.load(Path(folder) / "model")
        times.append(process_time())
        model.predict(new[:1])
    print(
        "{:,} examples: fit {:.0f} s, load {:.2f} s, first prediction {:.2f} s".format(
            count, *np.diff([*times, process_time()])
        )
    )
    print(f"Balanced accuracy {model.score(new, asked):.3f}; the review says {model.review_.accuracy:.3f}")
    print(f"Right labels that the review doubts: {len(model.review_.suspects)}")


def texts(data):
    """The examples are drawn from the training split, and the whole test split is asked."""
    train, test = (pd.read_csv(data / "intents" / f"banking77-{split}.csv") for split in ("train", "test"))
    results = defaultdict(list)
    for number in range(TEXT_DRAWS):
        rows = pd.concat([train.iloc[draw(train.label.to_numpy(), 10, np.random.default_rng(number))], test])
        trials, asked = Trials("texts", [*rows.text], [*rows.label]), np.arange(len(rows) - len(test), len(rows))
        codes = np.unique(trials.labels, return_inverse=True)[1]
        for shots in (5, 10):
            known, title = np.flatnonzero(np.arange(asked[0]) % 10 < shots), f"Banking77, {shots} shots"
            for measure, name, value in trials.shots(known, asked, title):
                results[measure, name].append(value)
            right = trials.ours(known, asked, codes[known]).best == codes[asked]
            results[title, "mcl with numbers for class names"].append(100 * right.mean())
    for (measure, name), values in results.items():
        print(Score(f"{measure}, {name}:", np.array(values)))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {part.__name__: part for part in (photos, unequal, texts, several, names, loading)}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
