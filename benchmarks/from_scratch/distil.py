"""Pre-train a backbone to predict the features of earlier ones beside the classes. Run it again to resume.

    MCL_DATA_DIR=DATA python benchmarks/from_scratch/distil.py TEACHER ... --backbone NAME_OR_RUN --steps N \\
        --small-steps N --out OUT

The data set, `group` and the recipe are the first teacher's, with a new seed. A teacher sees each picture once, whole
and at full size, so it adds next to nothing to the cost of a step. To score OUT, give it to `mcl classify --backbone`.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F

import mcl
from mcl.learners.pretrain import Pretrain
from mcl.runtime.hardware import keep_freed_memory
from mcl.storage.runs import Run
from mcl_tasks import Images
from mcl_tasks.classification.episodes import cross_entropy, image_spec
from mcl_tasks.classification.pretraining import Pretraining

TEACHER_WEIGHT = 10


@dataclass(eq=False, repr=False, kw_only=True)
class Taught(Pretraining):
    """An answer is a class, followed by each teacher's features."""

    teachers: list[str]

    def directions(self, run):
        """A run's features of the training pictures, from all its blocks: whitened, centred and of length 1."""
        tasks = Images(self.dataset, backbone=run, freeze=True, all_blocks=True, whiten=True)
        teacher = mcl.Cosine(tasks.spec)
        tasks.initialise(teacher)
        embedded = tasks.rows("train", teacher.encoder).values
        features = teacher.encoder.refine(embedded[None], mcl.Scope())[0].flatten(1)
        return F.normalize(features - features.mean(0))

    @cached_property
    def targets(self):
        return [self.directions(run) for run in self.teachers]

    @property
    def widths(self):
        return [len(self.class_names["train"]), *(each.shape[1] for each in self.targets)]

    @cached_property
    def spec(self):
        return image_spec(self.network, sum(self.widths), self.shots)

    def answers(self, rows, labels):
        features = [each[rows].to(labels.device) for each in self.targets]
        return torch.cat([F.one_hot(labels, self.widths[0]), *features], -1)

    def objective(self, outputs, query):
        (logits, classes), *features = zip(outputs.split(self.widths, -1), query.y.split(self.widths, -1), strict=True)
        distance = sum(1 - F.cosine_similarity(said, taught, -1) for said, taught in features)
        return cross_entropy(logits, replace(query, y=classes)) + TEACHER_WEIGHT * query.mean(distance)


def main(teachers, backbone, steps, small_steps, out):
    first = Run(teachers[0]).config
    dataset, group, recipe = first["tasks"]["dataset"], first["tasks"]["group"], mcl.Recipe(**first["recipe"])
    tasks = Taught(dataset, backbone=backbone, group=group, small_steps=small_steps, teachers=teachers)
    recipe = replace(recipe, steps=steps, seed=recipe.seed + len(teachers))
    mcl.train(Pretrain(tasks.spec), tasks, recipe, out=out, resume=True)


if __name__ == "__main__":
    keep_freed_memory()
    parser = argparse.ArgumentParser()
    parser.add_argument("teachers", nargs="+")
    for flag, kind in (("--backbone", str), ("--steps", int), ("--small-steps", int), ("--out", str)):
        parser.add_argument(flag, type=kind, required=True)
    main(**vars(parser.parse_args()))
