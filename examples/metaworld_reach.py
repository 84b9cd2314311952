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
parser.add_argument("--method", choices=["mcl", "pooled"], default="mcl")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--episodes", type=int, default=50)
arguments = parser.parse_args()

benchmark = metaworld.ML1("reach-v3", seed=0)
goals = {"train": benchmark.train_tasks[:42], "val": benchmark.train_tasks[42:], "test": benchmark.test_tasks}


class Hand(gymnasium.Wrapper):
    """Only the hand is seen: each task has a puck in a place of its own, by which a learner would know the few
    training goals by heart. An action is held for ten steps, since one step changes the reward too little to tell
    where the goal is."""

    def __init__(self):
        super().__init__(benchmark.train_classes["reach-v3"]())
        self.observation_space, self.action_space = Box(-1, 1, (3,), float), Box(-1, 1, (3,))

    def reset(self, **options):
        return self.env.reset(**options)[0][:3], {}

    def step(self, action):
        seen, rewards, _, truncated, infos = zip(*(self.env.step([*action, 0]) for _ in range(10)), strict=True)
        return seen[-1][:3], sum(rewards), False, truncated[-1], {"success": any(info["success"] for info in infos)}


# The arm has arrived after 15 actions, so training saves the rest. The test has two of the benchmark's whole episodes.
tasks = Reinforcement(Hand, online=True, sample_task=goals, rollouts=1, horizon=15, discount=0.9, copies=16)
learner = mcl.METHODS[arguments.method](tasks.spec)
recipe = replace(tasks.recipe, steps=arguments.steps, batch=16, validation_episodes=8, episodes=8)
mcl.train(learner, tasks, recipe, out=arguments.out, resume=True)
score = mcl.evaluate(learner, replace(tasks, rollouts=2, horizon=50), arguments.episodes)
print(score, score.beside["success"], score.beside["last_success"], sep="\n")
