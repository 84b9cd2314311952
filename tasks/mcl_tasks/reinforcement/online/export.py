"""One step of an agent as ONNX, for use without this package. docs/formats.md describes it."""

from pathlib import Path

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from mcl_tasks.exporting import write_onnx
from mcl_tasks.reinforcement.design import Design
from mcl_tasks.reinforcement.online.acting import Actor, State


class _Step(nn.Module):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor

    def forward(self, state: Tensor, observation: Tensor, reward: Tensor, ended: Tensor) -> tuple[Tensor, Tensor]:
        before = State(*state.split(self.actor.sizes, 1))
        after, _ = self.actor(before, observation, reward, ended.float(), torch.zeros(()))
        return self.actor.actions.to_env_tensor(after.action), torch.cat(after, 1)


def export(actor: Actor, design: Design, path: Path) -> None:
    inputs = {
        "state": torch.cat(actor.start(2), 1),
        "observation": torch.zeros(2, flatdim(design.observation_space)),
        "reward": torch.zeros(2),
        "ended": torch.zeros(2, dtype=torch.bool),
    }
    write_onnx(_Step(actor), inputs, ["action", "next_state"], design.layout, path)
