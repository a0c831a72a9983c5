"""Checks a traced, scripted, exported or compiled program against the one that it was made from."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from torch_conform.calls.layouts import Layout
from torch_conform.calls.tensors import randn
from torch_conform.device.target import current_target
from torch_conform.oracle.compare import difference
from torch_conform.oracle.reference import reference
from torch_conform.testing.checks import to_device
from torch_conform.workloads import programs

ROWS = 10
# Executors profile the first call, and optimise the next ones.
_CHECKED_CALLS = (1, 2, 3, 10)


def trace(model: Any, example: tuple[Tensor, ...]) -> Any:
    # torch's own check runs the program again, and judges it by a fixed tolerance.
    return torch.jit.trace(model, example, check_trace=False)


def script(model: Any, example: tuple[Tensor, ...]) -> Any:
    if isinstance(model, nn.Module):
        return torch.jit.script(model)
    # A function is scripted once in a process, and would keep what it learnt in other tests.
    return torch.jit.script(type(model)(model.__code__, model.__globals__))


def export(model: Any, example: tuple[Tensor, ...], **options: Any) -> torch.export.ExportedProgram:
    module = model if isinstance(model, nn.Module) else programs.AsModule(model)
    return torch.export.export(module, example, **options)


def fx_trace(model: Any, example: tuple[Tensor, ...]) -> Any:
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(model)(*example)


class Compiler:
    """`torch.compile` from a clean start. It counts graphs, so a silent fall to eager shows.

    The back end goes to `torch.compile` by name, which is where a vendor sets up their Inductor.
    """

    def __init__(self, backend: Any, dynamic: bool = False, fullgraph: bool = True) -> None:
        self._options = {"backend": backend, "dynamic": dynamic, "fullgraph": fullgraph}
        self._earlier_graphs = _graphs_so_far()

    def __call__(self, model: Any, example: tuple[Tensor, ...] = ()) -> Any:
        torch.compiler.reset()
        self._earlier_graphs = _graphs_so_far()
        if not isinstance(model, nn.Module):
            return torch.compile(model, **self._options)
        model.compile(**self._options)
        return model

    @property
    def graph_count(self) -> int:
        return _graphs_so_far() - self._earlier_graphs


def _graphs_so_far() -> int:
    from torch._dynamo.utils import counters

    return int(counters["stats"]["unique_graphs"])


class Captured:
    """A program, and what `capture(program on the device, example inputs)` makes of it."""

    def __init__(self, program: Any, dtype: torch.dtype, capture: Callable[..., Any]) -> None:
        self._dtype = dtype
        self._eager = programs.build(program, dtype)
        self.callable = capture(to_device(self._eager), to_device(self._inputs(ROWS)))

    def check_calls(self, *, gradients: bool = False) -> None:
        """Calls it ten times, each time on new inputs."""
        __tracebackhide__ = True
        for call in range(1, max(_CHECKED_CALLS) + 1):
            if call in _CHECKED_CALLS:
                self.check(f"call {call}", gradients=gradients)
            else:
                _observe(self.callable, to_device(self._inputs(ROWS)), gradients=gradients)

    def check(
        self,
        what: str,
        *,
        rows: int = ROWS,
        layout: Layout = Layout.CONTIGUOUS,
        gradients: bool = False,
        device: torch.device | None = None,
    ) -> None:
        """Makes one call, and checks its result, its inputs and buffers, and its gradients."""
        __tracebackhide__ = True
        device = device or current_target().device
        if isinstance(self._eager, nn.Module):
            state = self.callable.state_dict()
            self._eager.load_state_dict({name: value.cpu() for name, value in state.items()})
        inputs, observe = self._inputs(rows), partial(_observe, gradients=gradients)
        expected = reference(observe, self._eager, inputs)
        actual = observe(self.callable, [layout.place(x, device) for x in inputs])
        if actual["result"].device.type != device.type:
            raise AssertionError(f"{what}: the result is on {actual['result'].device}")
        if problem := difference(actual, expected, what):
            eager = copy.deepcopy(self._eager)
            eager = eager.to(device) if isinstance(eager, nn.Module) else eager
            also = difference(observe(eager, [layout.place(x, device) for x in inputs]), expected)
            blame = "wrong too, so start with its operators" if also else "right on these inputs"
            raise AssertionError(f"{problem}\neager mode is {blame}")

    def _inputs(self, rows: int) -> tuple[Tensor, ...]:
        return tuple(randn(rows, programs.WIDTH, dtype=self._dtype) for _ in range(2))


def _observe(model: Any, inputs: Sequence[Tensor], gradients: bool) -> dict[str, Any]:
    is_module = isinstance(model, nn.Module)
    leaves = {name: x.requires_grad_(gradients) for name, x in zip("xy", inputs, strict=True)}
    if gradients:
        inputs = [x.clone() for x in inputs]  # a leaf may not be written to
    with torch.set_grad_enabled(gradients):
        result = model(*inputs)
    buffers = dict(model.named_buffers()) if is_module else {}
    seen = {"result": result, "inputs afterwards": list(inputs), "buffers": buffers}
    if gradients:
        leaves |= dict(model.named_parameters()) if is_module else {}
        # Eighths, which every dtype holds exactly.
        weights = (torch.arange(result.numel()) % 13 - 6).view(result.shape) / 8
        weights = weights.to(result.dtype).to(result.device)
        found = torch.autograd.grad(result, list(leaves.values()), weights)
        seen["gradients"] = dict(zip(leaves, found, strict=True))
    return seen
