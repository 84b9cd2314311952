"""A saved classifier's accuracy, calibration and "unknown", on a folder with examples/ and unseen/.

python benchmarks/photos.py CLOTHING OMNIGLOT
"""

import sys
from pathlib import Path

import numpy as np

from mcl import Score
from mcl_tasks import Classifier
from mcl_tasks.inputs.images.reading import image_files

folder, omniglot = map(Path, sys.argv[1:])
examples, unseen = (list(image_files(folder / part)) for part in ("examples", "unseen"))
model, truth = Classifier(), np.array([path.parent.name for path in unseen])

# Each photo is embedded once, although the classifier is fitted anew for each class that is left out.
embedded = dict(model._embedder.embed(examples + unseen))
embed, model._embedder.embed = model._embedder.embed, lambda paths: ((path, embedded[path]) for path in paths)


def verdicts(left_out=None):
    kept = [path for path in examples if path.parent.name != left_out]
    return [verdict for _, verdict in model.fit(kept, [path.parent.name for path in kept]).stream(unseen)]


def share(name, flags):
    print(Score(name, np.array(flags, float)))


areas = []
for name in sorted(set(truth)):
    familiarity = np.array([verdict.familiarity for verdict in verdicts(name)])
    areas.append((familiarity[truth != name, None] > familiarity[truth == name]).mean())
print(Score("AUROC, each class left out in turn", np.array(areas)))

results = verdicts()
right = np.array([verdict.best for verdict in results]) == truth
confidence = np.array([verdict.probability for verdict in results])
share("accuracy", right)
error = np.abs(np.bincount((confidence * 10).astype(int).clip(max=9), right - confidence)).sum() / len(right)
print(f"calibration error, 10 equal bins: {error:.3f}")
share("real photos called unknown", [verdict.label is None for verdict in results])

model._embedder.embed, rng = embed, np.random.default_rng(0)
noise = rng.integers(0, 256, (50, 224, 224, 3), np.uint8)
drawings = rng.choice(list(image_files(omniglot / "images_evaluation")), 100, replace=False)
for name, pictures in (("noise", noise), ("Omniglot drawings", drawings)):
    share(f"{name} called unknown", [label is None for label in model.predict(pictures)])
