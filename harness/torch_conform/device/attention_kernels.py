"""Which of torch's attention kernels a device has."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

#: By its capability, each kernel's name in `SDPBackend`.
KERNELS = {
    "flash_attention": "FLASH_ATTENTION",
    "efficient_attention": "EFFICIENT_ATTENTION",
    "cudnn_attention": "CUDNN_ATTENTION",
    "overrideable_attention": "OVERRIDEABLE",
}


class _KernelNames(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names: set[str] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.add(func.name())
        return func(*args, **(kwargs or {}))


def is_used(capability: str, device: torch.device) -> bool:
    """Whether asking for the kernel runs it. Many back ends ignore what was asked for."""
    x = torch.ones(1, 2, 16, 64, dtype=torch.float16).to(device)
    with sdpa_kernel(getattr(SDPBackend, KERNELS[capability])), _KernelNames() as seen:
        torch.nn.functional.scaled_dot_product_attention(x, x, x)
    return any(capability.removesuffix("_attention") in name for name in seen.names)
