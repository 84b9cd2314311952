"""Meta-World ML1 reach: hidden goals, 500 steps, 10 adaptation episodes. It needs the mujoco extra.

    python metaworld_reach.py runs/reach

Run again with the same arguments, it goes on where it stopped.
"""

import argparse

import metaworld

import mcl
from mcl_tasks import Reinforcement

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out")
parser.add_argument("--method", choices=["mcl", "pooled"], default="mcl")
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--episodes", type=int, default=16)
arguments = parser.parse_args()

benchmark = metaworld.ML1("reach-v3", seed=0)
goals = {"train": benchmark.train_tasks[:42], "val": benchmark.train_tasks[42:], "test": benchmark.test_tasks}

tasks = Reinforcement(
    benchmark.train_classes["reach-v3"],
    sample_task={split: lambda rng, pool=pool: pool[rng.integers(len(pool))] for split, pool in goals.items()},
    horizon=500,
    rollouts=10,
    query_rollouts=1,
    training_rollouts=1,
    training_query_rollouts=1,
    transitions=500,
    discount=0.9,
    copies=16,
)
learner = mcl.MCL(tasks.spec, pooling="max") if arguments.method == "mcl" else mcl.Pooled(tasks.spec)
recipe = mcl.Recipe(
    steps=arguments.steps, batch=8, minibatches=4, epochs=2, rate=3e-3, validations=1, validation_episodes=2
)
mcl.train(learner, tasks, recipe, out=arguments.out, resume=True)
score = mcl.evaluate(learner, tasks, arguments.episodes)
print(score, score.beside["success"], sep="\n")
