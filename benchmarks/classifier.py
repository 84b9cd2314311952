"""The default classifier beside cosine prototypes and tuned logistic regression, on the same features.

python benchmarks/classifier.py photos DATA     DATA holds eurosat, textures and clothing, each as class folders
python benchmarks/classifier.py texts DATA [BACKBONE]     DATA holds intents/banking77-{train,test}.csv
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

from mcl import Score
from mcl_tasks import Classifier
from mcl_tasks.inputs.images.reading import image_files

PHOTO_SETS, PHOTO_DRAWS, TEXT_DRAWS, BUDGET = ("eurosat", "textures", "clothing"), 30, 5, 30


def rivals(known, labels, asked):
    """Each rival's answers and familiarity, from unit features."""
    classes = np.unique(labels)
    cosines = asked @ normalize([known[labels == label].mean(0) for label in classes]).T
    logistic = LogisticRegression(C=100, max_iter=300)
    if min(np.unique(labels, return_counts=True)[1]) >= 3:  # Otherwise there are no folds to tune on.
        logistic = GridSearchCV(logistic, {"C": [1, 10, 100, 1000]}, cv=3)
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


def photos(data):
    results = defaultdict(lambda: defaultdict(list))
    for data_set in PHOTO_SETS:
        paths = list(image_files(Path(data) / data_set))
        trials = Trials("photos", paths, [path.parent.name for path in paths])
        for number in range(PHOTO_DRAWS):
            for measure, name, value in photo_draw(trials, number):
                results[measure, name][data_set].append(value)
    for (measure, name), values in results.items():
        each = ", ".join(f"{data_set} {np.mean(values[data_set]):.3g}" for data_set in PHOTO_SETS)
        print(Score(f"{measure}, {name}:", np.mean([*values.values()], 0)), each)


def texts(data, backbone="texts"):
    """The examples are drawn from the training split, and the whole test split is asked."""
    train, test = (pd.read_csv(Path(data) / "intents" / f"banking77-{split}.csv") for split in ("train", "test"))
    results = defaultdict(list)
    for number in range(TEXT_DRAWS):
        rows = pd.concat([train.iloc[draw(train.label.to_numpy(), 10, np.random.default_rng(number))], test])
        trials, asked = Trials(backbone, [*rows.text], [*rows.label]), np.arange(len(rows) - len(test), len(rows))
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
    {"photos": photos, "texts": texts}[sys.argv[1]](*sys.argv[2:])
