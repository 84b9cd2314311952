"""Train a Conv4's last two blocks on, under a classifier that sees their whole maps. Run it again to resume.

    MCL_DATA_DIR=DATA python benchmarks/from_scratch/places.py RUN --steps N --augmentation A --seed S \\
        --out OUT [--covariance]

The classifier has weights for each place in the picture. It compares by cosine, starts from the classes' mean features,
and has a negative margin (Liu et al., 2020), so that it presses less on pictures that are nearly right. Training the
first two blocks as well did worse on validation classes. With --covariance it sees 2x2 maps and the channels'
covariance instead. To score OUT, give it to `mcl classify --backbone`.
"""

import argparse

import torch
import torch.nn.functional as F

import mcl
from mcl.learners.metric import cosines
from mcl.learners.pretrain import Pretrain
from mcl.runtime.hardware import keep_freed_memory
from mcl.storage.runs import Run
from mcl_tasks.classification.episodes import cross_entropy
from mcl_tasks.classification.pretraining import Pretraining

TEMPERATURE, MARGIN = 15, -0.1
GROUPS_FOR_MEANS = 32


class Lenient(Pretraining):
    @torch.no_grad()
    def initialise(self, learner):
        drawn = self.sample(mcl.TaskRandom(range(GROUPS_FOR_MEANS), split="train")).asked.to(learner.device)
        features = torch.cat([learner.encoder(x, mcl.Scope())[0].flatten(1) for x in drawn.x.split(1)])
        means = F.normalize(drawn.y.flatten(0, 1).T @ F.normalize(features))
        learner.classifier.weight.copy_(F.normalize(means - means.mean(0)))

    def objective(self, outputs, query):
        return cross_entropy(TEMPERATURE * (outputs - MARGIN * query.y), query)


class UpperHalf(Pretrain):
    def train(self, mode=True):
        super().train(mode)
        self.encoder.backbone.blocks[:2].requires_grad_(False).eval()
        return self

    def classify(self, features):
        return cosines(features, self.classifier.weight[None])


def main(run, augmentation, out, covariance=False, **settings):
    features = {"grid": 2 if covariance else 0, "covariance": covariance}
    tasks = Lenient(Run(run).config["tasks"]["dataset"], backbone=run, augmentation=augmentation, **features)
    unscored = {"keep": "last", "validations": 1, "validation_episodes": 20, "episodes": 20}
    recipe = mcl.Recipe(batch=1, rate=0.003, encoder_rate=0.25, weight_decay=0.05, **unscored, **settings)
    mcl.train(UpperHalf(tasks.spec, head="cosine"), tasks, recipe, out=out, resume=True)


if __name__ == "__main__":
    keep_freed_memory()
    parser = argparse.ArgumentParser()
    parser.add_argument("run")
    flags = {"--steps": int, "--augmentation": float, "--seed": int, "--out": str}
    for flag, kind in flags.items():
        parser.add_argument(flag, type=kind, required=True)
    parser.add_argument("--covariance", action="store_true")
    main(**vars(parser.parse_args()))
