"""Several processes, started by torchrun. Without it, every function here acts as for one process.

DistributedDataParallel cannot wrap a model that calls `autograd.grad`, so each process takes a share of the
tasks and the final gradient is summed.
"""

import atexit
import os
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def join(device: torch.device) -> None:
    if world_size() > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Optimizers import this module, whose default arguments would then keep the group and its threads for good.
        # A thread that outlives Python can abort the finished process.
        import_module("torch.distributed.nn")
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)


def share(count: int) -> range:
    """This process's part of `range(count)`. The parts follow each other in the order of the ranks."""
    return range(count * rank() // world_size(), count * (rank() + 1) // world_size())


@torch.no_grad()
def average(tensors: Sequence[Tensor], weight: float) -> None:
    """Replace each tensor by its mean over the processes, whose weights sum to 1. It is one message."""
    if world_size() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors]) * weight
        dist.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))


def gather(value: T) -> list[T]:
    """Every process's value, in the order of the ranks."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def from_first(make: Callable[[], T]) -> T:
    """Call `make` in the first process alone, and give its result to all."""
    return gather(make() if rank() == 0 else None)[0]  # type: ignore[return-value]
