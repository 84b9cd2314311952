"""Devices, precision and memory."""

import ctypes
import logging
import platform

import torch

from mcl.errors import UserError
from mcl.runtime.distributed import local_rank

logger = logging.getLogger(__name__)


def pick_device(name: str) -> torch.device:
    """A device that works here. "auto" is this process's GPU if there is one that does, else the CPU."""
    wanted = "cpu" if name == "auto" else name
    if name in ("auto", "cuda") and torch.cuda.is_available():
        if local_rank() >= torch.cuda.device_count():
            raise UserError(f"There are more processes than the {torch.cuda.device_count()} GPUs here. Start fewer.")
        wanted = f"cuda:{local_rank()}"
    try:
        # A GPU may be there and yet have no kernels in this build of torch. Apple's has no float64, which we need.
        probe = torch.ones(1, dtype=torch.float64, device=wanted).add(1)
        probe.item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        fault = f"Device '{wanted}' does not work here ({str(error).splitlines()[0]})."
        if name != "auto":
            raise UserError(f"{fault} Use --device auto or cpu.") from None
        logger.warning("%s Using the CPU.", fault)
        return torch.device("cpu")
    return probe.device


def on_cpu(values: torch.Tensor) -> bool:
    """Whether to take a CPU's shortcuts. An exported model gets the plain operations, since it may run anywhere."""
    return values.is_cpu and not torch.compiler.is_exporting()


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions for it, bf16 is emulated and far slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch has no class of error for it."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default each feature map is new memory, zeroed page by page.

    This changes the whole process, so the command line calls it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
