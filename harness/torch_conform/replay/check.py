"""The model check: which operator makes my model wrong on this device?"""

import warnings
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from torch_conform.errors import InconclusiveError
from torch_conform.replay.blocks import SizeLimits
from torch_conform.replay.interceptor import SKIPPED, Interceptor
from torch_conform.replay.tally import Tally


@contextmanager
def check_operators(
    device: str | torch.device,
    *,
    skip: Collection[str] = (),
    strict: bool = False,
    max_elements: int = 2**24,
) -> Iterator[Tally]:
    """Checks each operator call on `device` in the block, forward and backward, against float64.

        with check_operators("npu") as tally:
            model(batch).sum().backward()
        print(tally)

    The first wrong call raises AssertionError, with its inputs and its place in your code. Calls
    that cannot be checked are named in a warning, and a block in which none was is an error.

    skip: operators to leave out, such as "aten.gelu", to look past one that is known to be wrong.
    strict: a call that cannot be checked, and is not in `skip`, is an error too.
    max_elements: of a call with a larger tensor, only some rows are computed in float64.
    """
    __tracebackhide__ = True
    device_type = torch.device(device).type
    skip = {skip} if isinstance(skip, str) else set(skip)
    # Generated kernels pass no dispatcher, so compiled code is checked as it was written.
    with (
        torch.compiler.set_stance("force_eager"),
        intercepted(device_type, SizeLimits(max_elements, max_elements), skip) as tally,
    ):
        yield tally
    if not tally.checked:
        raise InconclusiveError(
            "\n".join([f"no operator call on '{device_type}' was checked", *tally.gaps()])
        )
    if strict and any(reason != SKIPPED for _, reason in tally.unchecked):
        raise InconclusiveError(f"some operator calls could not be checked\n{tally}")
    if tally.gaps():
        warnings.warn(f"check_operators found nothing wrong, but\n{tally}", stacklevel=3)


@contextmanager
def intercepted(
    device_type: str, limits: SizeLimits, skip: Collection[str] = ()
) -> Iterator[Tally]:
    """Raises `AssertionError` for the block's first wrong call, and counts the others."""
    __tracebackhide__ = True
    with ThreadPoolExecutor(1, "torch-conform-replay") as thread:
        interceptor = Interceptor(device_type, skip, limits, thread)
        try:
            with interceptor:
                yield interceptor.tally
        except Exception:
            if interceptor.wrong is None:
                raise
    # Also where the block caught it, or TorchScript made another error of it.
    if interceptor.wrong:
        raise interceptor.wrong
