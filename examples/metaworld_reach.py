"""Meta-World ML1 reach, online: hidden goals, and trials of two episodes. It needs the mujoco extra.

    python metaworld_reach.py runs/reach

Run again with the same arguments, it goes on where it stopped.
"""

import argparse
from dataclasses import replace

import metaworld
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

import mcl
from mcl_tasks import Reinforcement

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out")
parser.add_argument("--method", choices=["mcl", "pooled"], default="mcl")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--episodes", type=int, default=50)
arguments = parser.parse_args()

benchmark = metaworld.ML1("reach-v3", seed=0)
goals = {"train": benchmark.train_tasks[:42], "val": benchmark.train_tasks[42:], "test": benchmark.test_tasks}


def make_env():
    """Only the hand is seen. Each task also has a puck in a place of its own, by which a learner would know the
    few training goals by heart."""
    return TransformObservation(benchmark.train_classes["reach-v3"](), lambda seen: seen[:3], Box(-1, 1, (3,), float))


# The arm arrives within 60 steps, so training saves the rest. The test has the benchmark's whole episodes.
tasks = Reinforcement(make_env, online=True, sample_task=goals, rollouts=2, horizon=60, copies=16)
learner = mcl.METHODS[arguments.method](tasks.spec)
recipe = replace(tasks.recipe, steps=arguments.steps, batch=16, validation_episodes=8, episodes=8, keep="last")
mcl.train(learner, tasks, recipe, out=arguments.out, resume=True)
score = mcl.evaluate(learner, replace(tasks, horizon=500), arguments.episodes)
print(score, score.beside["success"], score.beside["last_success"], sep="\n")
