"""Meta-World ML1 reach, online, with hidden goals. It needs the mujoco extra.

    python metaworld_reach.py runs/reach

Run again with the same arguments, it goes on where it stopped.
"""

import argparse
from dataclasses import replace

import gymnasium
import metaworld
from gymnasium.spaces import Box

import mcl
from mcl_tasks import Reinforcement

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out")
parser.add_argument("--method", choices=["amcl", "mcl", "pooled"], default="mcl")
parser.add_argument("--steps", type=int, help="By default 400, or with a budget the recipe's own.")
parser.add_argument("--budget", type=int, help="The most steps of the simulator that training may take.")
parser.add_argument("--episodes", type=int, default=50)
arguments = parser.parse_args()

HOLD = 10
benchmark = metaworld.ML1("reach-v3", seed=0)
goals = {
    # A learner would know so few goals by heart, so in training the hand starts up to 4 cm aside.
    "train": lambda rng: (benchmark.train_tasks[rng.integers(42)], rng.uniform(-0.04, 0.04, 3)),
    "val": [(goal, 0) for goal in benchmark.train_tasks[42:]],
    "test": [(goal, 0) for goal in benchmark.test_tasks],
}


class Hand(gymnasium.Wrapper):
    """Only the hand's way from its start is seen, and not the puck, whose place gives a training goal away. An
    action is held for ten steps, since one step changes the reward too little to tell where the goal is."""

    def __init__(self):
        super().__init__(benchmark.train_classes["reach-v3"]())
        self.observation_space, self.action_space = Box(-1, 1, (3,), float), Box(-1, 1, (3,))

    def set_task(self, task):
        goal, aside = task
        self.env.set_task(goal)
        self.env.hand_init_pos = self.env.init_config["hand_init_pos"] + aside

    def reset(self, **options):
        self.start = self.env.reset(**options)[0][:3]
        return 0 * self.start, {}

    def step(self, action):
        total, success = 0.0, False
        for _ in range(HOLD):
            seen, reward, _, truncated, info = self.env.step([*action, 0])
            total += reward
            success |= bool(info["success"])
        return seen[:3] - self.start, total, False, truncated, {"success": success}


# The arm has arrived after 15 actions, so training saves the rest. The test has the benchmark's whole episodes.
budget = arguments.budget and arguments.budget // HOLD
tasks = Reinforcement(
    Hand, online=True, budget=budget, sample_task=goals, rollouts=2, horizon=15, discount=0.9, copies=16
)
learner = mcl.METHODS[arguments.method](tasks.spec)
recipe = replace(tasks.recipe, episodes=8, **({} if budget else {"steps": 400, "batch": 16, "validation_episodes": 8}))
mcl.train(learner, tasks, recipe, steps=arguments.steps, out=arguments.out, resume=True)
score = mcl.evaluate(learner, replace(tasks, horizon=50), arguments.episodes)
print(score, score.beside["success"], score.beside["last_success"], sep="\n")
