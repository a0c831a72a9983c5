"""The address tables through which one launch reaches every tensor of one pair of dtypes."""

from collections.abc import Sequence
from typing import Any

import numpy
import torch
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from torch_conform.kernels.adam_swa import program
from torch_conform.kernels.triton_versions import is_interpreted

DTYPES = {
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
    torch.float32: tl.float32,
    torch.float64: tl.float64,
}
_BLOCK = 1024
_WARPS = 4


class AddressTables:
    """The tables for those of an optimizer's tensors that share a device and both dtypes."""

    def __init__(
        self, members: list[int], master: Sequence[Tensor], compute: Sequence[Tensor]
    ) -> None:
        """Builds the tables for the tensors whose indices in the optimizer are `members`."""
        self._members = numpy.array(members)
        self._device = master[members[0]].device
        self._compute_dtype = compute[members[0]].dtype
        self._state_dtype = master[members[0]].dtype
        # A 16-bit state is stepped in float32: float16 cannot even hold the default eps.
        self._precision = torch.promote_types(self._state_dtype, torch.float32)
        if is_interpreted() and self._device.type != "cpu":
            raise ValueError(f"Triton's interpreter cannot follow addresses on {self._device}")

        self._sizes = numpy.array([master[member].numel() for member in members], numpy.int64)
        counts = -(-self._sizes // _BLOCK)
        owners = numpy.repeat(numpy.arange(len(members)), counts)
        places = numpy.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        self._blocks = self._upload(numpy.column_stack([owners, places * _BLOCK]), torch.int64)

    def launch(
        self,
        addresses: NDArray[numpy.int64],
        factors: NDArray[numpy.float64],
        group: dict[str, Any],
        clip_scale: float | Tensor,
    ) -> None:
        """Launches the kernel. Both arrays have a row for each of the optimizer's tensors."""
        beta1, beta2 = map(float, group["betas"])
        settings = [float(group[name]) for name in ("lr", "eps", "weight_decay")]
        settings += [beta1, 1 - beta1, beta2, 1 - beta2]
        program.adam_swa[(len(self._blocks),)](
            self._blocks,
            self._upload(numpy.column_stack([addresses[self._members], self._sizes]), torch.int64),
            self._upload(factors[self._members], self._precision),
            self._upload(numpy.array(settings), self._precision),
            self._upload(clip_scale, self._precision),
            MODE=group["mode"],
            COMPUTE=DTYPES[self._compute_dtype],
            STATE=DTYPES[self._state_dtype],
            BLOCK=_BLOCK,
            num_warps=_WARPS,
        )

    def _upload(self, values: Any, dtype: torch.dtype) -> Tensor:
        home = values.device if isinstance(values, Tensor) else "cpu"
        tensor = torch.as_tensor(values, dtype=dtype, device=home).contiguous()
        # A blocking copy would make the host wait for the step before this one.
        return tensor.to(self._device, non_blocking=self._device.type != "cpu")
