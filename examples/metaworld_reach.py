"""Meta-World ML1 reach: hidden goals, 500 steps, 10 adaptation episodes. It needs the mujoco extra.

    python metaworld_reach.py METHOD OUT [STEPS [EPISODES]]

Run again with the same arguments, it goes on where it stopped.
"""

import sys

import metaworld

import mcl
from mcl_tasks import Reinforcement

method, out = sys.argv[1:3]
steps, episodes = map(int, [*sys.argv[3:], *("60", "50")[len(sys.argv) - 3 :]])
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
)
learner = mcl.MCL(tasks.spec, pooling="max") if method == "mcl" else mcl.METHODS[method](tasks.spec)
recipe = mcl.Recipe(steps=steps, batch=8, minibatches=4, epochs=2, rate=3e-3, validations=1, validation_episodes=4)
mcl.train(learner, tasks, recipe, out=out, resume=True)
score = mcl.evaluate(learner, tasks, episodes)
print(score, score.beside["success"], sep="\n")
