"""Times the fused all-reduce and batch norm against eager torch and torch.compile, on a CUDA card.

    python benchmarks/reductions.py

Prints a Markdown table. Each time is a median on the device's clock, from a cold cache, with the
host running ahead. The share of copy bandwidth counts the bytes that must cross the memory bus.
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch._functorch.config
import torch.nn.functional as F

from torch_conform import kernels
from torch_conform.kernels.grid.plan import Tiling

ALL_REDUCE_TILING = Tiling(reduced=4096, warps=8, stages=6, held=10)
REPEATS = 50


class Workload(NamedTuple):
    name: str
    least_bytes: int
    triton: Callable[[], Any]
    eager: Callable[[], Any]
    compiled: Callable[[], Any]


def microseconds(run: Callable[[], Any], repeats: int = REPEATS) -> float:
    # Filling this empties the cache, and keeps the card busy while the host prepares the call.
    filler = torch.empty(2**30, dtype=torch.int32, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    run()
    for start, end in events:
        filler.zero_()
        start.record()
        run()
        end.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(start.elapsed_time(end) for start, end in events)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, fullgraph=True, dynamic=False)


def all_reduce(grid: Any) -> Workload:
    def plus_sum(x: torch.Tensor) -> torch.Tensor:
        return x + x.sum()

    x = torch.randn(2**26, device="cuda")
    fusions, graph = kernels.grid.fusions.Fusions(grid, (0,), ALL_REDUCE_TILING), compiled(plus_sum)
    return Workload(
        "All-reduce x + Σx, 2^26, fp32",
        3 * x.nbytes,  # x is far larger than the cache, so it is read twice
        lambda: [fusions.plus_sum(x)],
        lambda: [plus_sum(x)],
        lambda: [graph(x)],
    )


def batch_norm(x: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
    weight, bias, running_mean, running_var = parameters
    return F.batch_norm(x, running_mean, running_var, weight, bias, training=True)


def batch_norm_forward(grid: Any) -> Workload:
    x = torch.randn(256, 2048, 14, 14, dtype=torch.float16, device="cuda")
    inputs, graph = (x, *(torch.rand(2048, device="cuda") for _ in range(4))), compiled(batch_norm)
    return Workload(
        "Batch norm forward, 256x2048x14x14, fp16",
        2 * x.nbytes,
        lambda: kernels.batch_norm.forward(grid, *inputs)[:1],
        lambda: [batch_norm(*inputs)],
        lambda: [graph(*inputs)],
    )


def batch_norm_backward(grid: Any) -> Workload:
    x, dy = (torch.randn(64, 1024, 14, 14, device="cuda") for _ in range(2))
    weight, bias, *running = (torch.rand(1024, device="cuda") for _ in range(4))
    _, mean, invstd = kernels.batch_norm.forward(grid, x, weight, bias, *running)
    leaves = [tensor.detach().requires_grad_() for tensor in (x, weight, bias)]
    eager_y = batch_norm(*leaves, *(tensor.clone() for tensor in running))
    compiled_y = compiled(batch_norm)(*leaves, *running)
    return Workload(
        "Batch norm backward, 64x1024x14x14, fp32",
        3 * x.nbytes,
        lambda: kernels.batch_norm.backward(grid, dy, x, weight, mean, invstd),
        lambda: torch.autograd.grad(eager_y, leaves, dy, retain_graph=True),
        lambda: torch.autograd.grad(compiled_y, leaves, dy, retain_graph=True),
    )


def refuse_wrong_results(workload: Workload) -> None:
    """A coarse check that the same thing is timed. The reductions suite has the exact one."""
    for ours, theirs in zip(workload.triton(), workload.eager(), strict=True):
        if not (ours - theirs).float().norm() <= 1e-3 * theirs.float().norm():
            sys.exit(f"{workload.name}: the Triton result differs from eager torch's")


def report() -> Iterator[str]:
    card = torch.cuda.get_device_properties()
    grid = kernels.grid.barrier.Grid(torch.device("cuda"), card.multi_processor_count)
    source, copy = torch.randn(2**28, device="cuda"), torch.empty(2**28, device="cuda")
    bandwidth = 2 * source.nbytes / microseconds(lambda: copy.copy_(source))
    yield f"{card.name}, torch {torch.__version__}; copying 1 GiB: {bandwidth / 1e3:,.0f} GB/s\n"
    yield "| Workload | Triton, µs | Eager | Compiled | Speed-up on each | Of copy bandwidth |"
    yield "|---|---|---|---|---|---|"
    for build in (all_reduce, batch_norm_forward, batch_norm_backward):
        workload = build(grid)
        refuse_wrong_results(workload)
        ours, eager, graph = map(microseconds, (workload.triton, workload.eager, workload.compiled))
        grid.check()
        yield (
            f"| {workload.name} | {ours:.1f} | {eager:.1f} | {graph:.1f} "
            f"| {eager / ours:.2f}, {graph / ours:.2f} "
            f"| {workload.least_bytes / ours / bandwidth:.0%} |"
        )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA card")
    # Without it, the compiled backward may run only once.
    with torch._functorch.config.patch(donated_buffer=False):
        for line in report():
            print(line, flush=True)
