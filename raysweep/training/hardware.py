"""Getting the most from the device at hand."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def uses_bf16(precision: str, device: torch.device) -> bool:
    """Under "auto", only where the hardware has it: emulated bf16 is slower than float32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def tune_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # By default every large tensor is new memory from the kernel, which has to zero it.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default a GPU's float32 convolutions keep only 10 bits, unlike a CPU's or an export's."""
    usual, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = usual


def mend_cpu_bf16(network: nn.Module) -> None:
    """oneDNN's bf16 gradient is garbage where a strided convolution meets a map one pixel wide.

    A column of zeros avoids that, and is what the convolution's own padding would have read.
    """

    def widen(convolution: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
        return F.pad(inputs[0], (0, 1)) if inputs[0].shape[-1] == 1 else None

    for layer in network.modules():
        if (
            isinstance(layer, nn.Conv2d)
            and layer.stride[1] > 1
            and layer.kernel_size[1] % 2
            and layer.padding[1]
        ):
            layer.register_forward_pre_hook(widen)
