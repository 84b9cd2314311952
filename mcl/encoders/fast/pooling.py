"""2x2 max-pooling and ReLU as a few vectorised integer operations.

On a CPU, torch's pooling sends its gradient back one element at a time, and all bf16 arithmetic goes through fp32.
But two floats read as integers keep their order unless both are negative, and ReLU makes that case zero anyway.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def _bits(values: Tensor) -> Tensor:
    return values.view(INTEGERS[values.element_size()])


def _spread(values: Tensor, second: Tensor, axis: int) -> Tensor:
    """Double an axis. Each value goes to the second place of its pair where `second` is 1, else to the first."""
    if values.requires_grad:
        return torch.stack([values * (1 - second), values * second], axis + 1).flatten(axis, axis + 1)
    pairs = values.new_empty(*values.shape[: axis + 1], 2, *values.shape[axis + 1 :])
    firsts, seconds = pairs.unbind(axis + 1)
    torch.sub(values, torch.mul(values, second, out=seconds), out=firsts)
    return pairs.flatten(axis, axis + 1)


class Pooling(torch.autograd.Function):
    """Maps are [tasks, examples, height, width, channels], with an even height and width."""

    @staticmethod
    def forward(context: Any, maps: Tensor) -> Tensor:
        larger, choices = _bits(maps), []
        for axis in (2, 3):
            first, second = larger.unfold(axis, 2, 2).unbind(-1)
            larger = torch.maximum(first, second)
            if context.needs_input_grad[0]:
                choices.append(torch.lt(first, second, out=torch.empty_like(larger)))
        result = larger.view(maps.dtype).relu_()
        context.save_for_backward(result, *choices)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        """Multiplying by 0 or 1 works on the bits too, except when a second derivative must pass."""
        result, lower, right = context.saved_tensors
        second_order = torch.is_grad_enabled() and gradient.requires_grad
        values = (gradient if second_order else _bits(gradient)) * _bits(result).sign()
        values = _spread(_spread(values, right, 3), lower, 2)
        return values if second_order else values.view(gradient.dtype)


halve_and_rectify: Callable[[Tensor], Tensor] = Pooling.apply
