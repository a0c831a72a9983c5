"""Times the Triton kernels against PyTorch's own on a CUDA or ROCm card, and prints a table.

    python benchmarks/kernels.py

Device time is the median over calls that each start with a cold cache and are queued in full
before the card gets to them. Time with the host is that of calls made one after another, so it is
the host's or the card's, whichever is slower. Bandwidth counts only the bytes that must move.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F

from torch_conform import kernels

Call = Callable[[], object]
SAMPLES = 15


class Workload(NamedTuple):
    name: str
    ours: Call
    theirs: Call
    bytes_moved: int


def randn(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def host_and_device_ms(call: Call, calls: int = 10) -> float:
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1000 / calls)
    return statistics.median(times)


def device_ms(call: Call, head_start_ms: float = 2.0) -> float:
    larger_than_cache = randn(2**26)
    times = []
    for _ in range(SAMPLES):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        larger_than_cache.sum()
        torch.cuda._sleep(int(head_start_ms * 2e6))  # cycles, at 2 GHz or less
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def measure(call: Call) -> tuple[float, float]:
    """Milliseconds on the device, and with the host."""
    for _ in range(3):
        call()  # compiles and tunes
    with_host = host_and_device_ms(call)
    return device_ms(call, head_start_ms=1 + 2 * with_host), with_host


def adam(name: str, sizes: list[int]) -> Workload:
    """bfloat16 compute weights, float32 state. PyTorch is spared the cast of the gradients."""
    master, averaged = ([randn(size) for size in sizes] for _ in range(2))
    compute = [weights.bfloat16() for weights in master]
    for weights in master + compute:
        weights.grad = torch.randn_like(weights)
    fused = kernels.adam_swa.optimizer.FusedAdamSWA(master, compute, averaged, swa_decay=0.9)
    plain = torch.optim.Adam(master, fused=True)

    def theirs() -> None:
        plain.step()
        torch._foreach_lerp_(averaged, master, 0.1)
        torch._foreach_copy_(compute, master)

    return Workload(f"Adam + SWA + cast, {name}", fused.step, theirs, sum(sizes) * (8 * 4 + 2 * 2))


def layer_norm(height: int, width: int) -> Workload:
    x, weight, bias = inputs = randn(height, width), randn(width), randn(width)
    dy = randn(height, width)
    for tensor in inputs:
        tensor.requires_grad_()
    return Workload(
        f"LayerNorm forward and backward, {height:,} x {width}",
        lambda: torch.autograd.grad(
            kernels.layer_norm.function.layer_norm(x, weight, bias), inputs, dy
        ),
        lambda: torch.autograd.grad(F.layer_norm(x, [width], weight, bias), inputs, dy),
        5 * x.nbytes,
    )


def row_stats(height: int, width: int, dtype: torch.dtype) -> Workload:
    x = randn(height, width, dtype=dtype)
    return Workload(
        f"Row statistics, {describe(x)}",
        lambda: kernels.row_stats.mean_and_variance(x),
        lambda: torch.var_mean(x, -1, correction=0),
        x.nbytes,
    )


def strided_sum(height: int, width: int, dtype: torch.dtype) -> Workload:
    x = randn(height, width, dtype=dtype)
    ours = kernels.strided_sum.sum_over_rows
    return Workload(f"Strided sum, {describe(x)}", lambda: ours(x), lambda: x.sum(0), x.nbytes)


def describe(x: torch.Tensor) -> str:
    return f"{x.shape[0]:,} x {x.shape[1]:,} {str(x.dtype).removeprefix('torch.')}"


def workloads() -> Iterator[Workload]:
    yield adam("25 tensors of 4 M", [4_000_000] * 25)
    yield adam("4,000 tensors of 128-2,048", torch.randint(128, 2049, (4000,)).tolist())
    for height in (2**16, 2**20):
        for width in (64, 128, 256):
            yield layer_norm(height, width)
    for dtype in (torch.float32, torch.float16):
        for shape in ((2**19, 384), (2**14, 8192)):
            yield row_stats(*shape, dtype)
    for dtype in (torch.float32, torch.float16):
        for shape in ((2**20, 128), (2**17, 1024), (2**13, 16384)):
            yield strided_sum(*shape, dtype)


def copy_bytes_per_ms() -> float:
    source, target = randn(2**28), randn(2**28)
    return 2 * source.nbytes / measure(lambda: target.copy_(source))[0]


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA or ROCm card")
    torch.manual_seed(0)
    bandwidth = copy_bytes_per_ms()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"A 1 GiB copy reads and writes {bandwidth / 1e6:,.0f} GB/s.\n")
    print(
        "| Workload | Device ms | PyTorch's | Speed-up | Of copy bandwidth "
        "| With host ms | PyTorch's | Speed-up |"
    )
    print("|---|" + "--:|" * 7)
    for workload in workloads():
        ours, ours_with_host = measure(workload.ours)
        theirs, theirs_with_host = measure(workload.theirs)
        print(
            f"| {workload.name} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.2f} "
            f"| {workload.bytes_moved / ours / bandwidth:.0%} | {ours_with_host:.3f} "
            f"| {theirs_with_host:.3f} | {theirs_with_host / ours_with_host:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
