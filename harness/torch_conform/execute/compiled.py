"""Makes calls through `torch.compile`, alone or several in a graph, and says who got one wrong."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, ClassVar

import torch
import torch._inductor
from torch import Tensor

from torch_conform.calls import CPU, Call, Form, Placement, leaves
from torch_conform.device import kernel_trace
from torch_conform.device.adapter import backend_name
from torch_conform.device.target import current_adapter
from torch_conform.execute.eager import Eager, Execution
from torch_conform.execute.memory import Placed
from torch_conform.ops.snippets import Snippet
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.outputs import RefusedError, add_gradients
from torch_conform.oracle.verdict import EAGER_MODE, Mismatch, Unchecked
from torch_conform.results.records import Status
from torch_conform.results.text import describe, first_line, innermost
from torch_conform.testing.outcomes import OutcomeError

#: torch's own back ends that stop early: after Dynamo, and after AOTAutograd.
STAGES = ("eager", "aot_eager")
# One graph of many dynamic calls is compiled again whenever any of them needs it.
_MOST_RECOMPILES = 64
_numbers = itertools.count()
_ON_A_CARD = {
    # Inductor compiles a kernel with several block sizes, and keeps the fastest. Where workers
    # share the card that is slow, and the winner is chance, so a failure would not repeat.
    "triton.autotune_pointwise": False,
    "test_configs.force_filter_reduction_configs": True,
    # For one number on the host, each process would try out the host's vector instructions.
    "cpp.vec_isa_ok": False,
}


def compile_options(backend: Any, device_type: str) -> dict[str, Any]:
    """The `options` of `torch.compile` for that back end, as far as this torch has them."""
    if backend != "inductor" or device_type == "cpu":
        return {}
    known = torch._inductor.list_options()
    return {name: value for name, value in _ON_A_CARD.items() if name in known}


def compiled(
    function: Callable[..., Any], backend: Any = None, dynamic: bool | None = False
) -> Callable[..., Any]:
    """`torch.compile` of the whole function, from a clean start, by default for the adapter.

    A call raises if it cannot be compiled, or if any of it would run in eager mode.
    """

    def traced(*args: Any) -> tuple[Any, bool]:
        return function(*args), torch.compiler.is_dynamo_compiling()

    # Dynamo keeps its graphs by a function's code, and the sizes that it has seen by its name.
    code = traced.__code__.replace(co_name=f"graph_{next(_numbers)}")
    fresh = FunctionType(code, traced.__globals__, closure=traced.__closure__)
    adapter = current_adapter()
    backend = backend or adapter.compile_backend
    options = compile_options(backend, adapter.device_type) or None
    graph = torch.compile(fresh, backend=backend, fullgraph=True, dynamic=dynamic, options=options)

    def call(*args: Any) -> Any:
        __tracebackhide__ = True
        with refusals(backend), torch._dynamo.config.patch(recompile_limit=_MOST_RECOMPILES):
            result, was_compiled = graph(*args)
        if not was_compiled:
            raise AssertionError("torch.compile ran it in eager mode")
        return result

    return call


@contextmanager
def refusals(backend: Any = None) -> Iterator[None]:
    """In this block, an error of the compiler's makes the test `unsupported`."""
    __tracebackhide__ = True
    try:
        yield
    except torch._dynamo.exc.TorchDynamoException as error:
        inner = getattr(error, "inner_exception", None)
        who = backend_name(backend or current_adapter().compile_backend) if inner else "Dynamo"
        why = first_line(current_adapter().summarize_error(_cause_of(inner or error)))
        raise OutcomeError(Status.UNSUPPORTED, f"{who} does not compile it: {why}") from error


def _cause_of(error: BaseException) -> str:
    match type(error).__name__:
        case "CompilationError":
            return innermost(error)
        case "SubprocException":  # it holds the traceback of one of Inductor's compiling processes
            return str(error).strip().splitlines()[-1]
    return describe(error)


def signature(call: Call) -> tuple[Any, ...]:
    """Calls with the same one share a compiled function: only values, or dynamic sizes, differ."""
    wanted = tuple(tensor.requires_grad for tensor in call.tensors)
    if call.dynamic is False:
        return str(call), call.form, call.outer, call.on_host, wanted
    kinds = tuple(
        x.dtype if isinstance(x, Tensor) else x if isinstance(x, str) else type(x)
        for x in leaves((call.args, call.kwargs))
    )
    return call.op, call.form, call.dynamic, wanted, kinds


@dataclass(frozen=True)
class Compiled(Eager):
    """The executor that compiles, by default with the adapter's back end."""

    #: The note on a case that is right in a graph of its own.
    WITH_OTHERS: ClassVar = "only in one graph with other calls"

    backend: Any = None
    _graphs: dict[Hashable, Callable[..., Any]] = field(default_factory=dict, init=False)
    #: What each dynamic function has been called with, which decides how it is compiled next.
    _calls: dict[Hashable, list[tuple[Expected, Call]]] = field(
        default_factory=lambda: defaultdict(list), init=False
    )

    def run(self, execution: Execution) -> Execution:
        __tracebackhide__ = True
        if execution.call.dynamic is not False:
            self._calls[signature(execution.call)].append((execution.expected, execution.call))
        self.run_together([execution])
        return execution

    def prepare_together(self, references: Sequence[Expected]) -> list[Execution]:
        """Calls that only read a tensor share it, so that a compiler may fuse them."""
        executions = [self.prepare(expected, expected.call) for expected in references]
        shared: dict[tuple[int, Placement], Placed] = {}
        for each in executions:
            call = each.call
            # What follows a snippet's graph may write to a result that is wrongly an operand.
            has_after = each.expected.op.is_snippet and Snippet(*call.args).after
            if (
                not (each.expected.written or has_after or call.on_host)
                and call.form is Form.FUNCTION
            ):
                keys = [(id(x), call.placement(index)) for index, x in enumerate(call.tensors)]
                each.operands = list(map(shared.setdefault, keys, each.operands))
        return executions

    def run_together(self, executions: Sequence[Execution]) -> None:
        """Makes the calls in one graph and, if they ask for it, one backward pass."""
        __tracebackhide__ = True
        parts = [self._part(execution) for execution in executions]
        key = tuple(signature(execution.call) for execution in executions)
        if key not in self._graphs:
            together = _all_of([part.function for part in parts])
            self._graphs[key] = compiled(together, self.backend, executions[0].call.dynamic)
        with kernel_trace.recording(self.device != CPU):  # for fallbacks; this is no coverage
            returned = self._graphs[key]([(part.args, part.kwargs) for part in parts])
            for execution, part, result in zip(executions, parts, returned, strict=True):
                self._receive(execution, part.finish(result), part.args, part.kwargs)
            if executions[0].call.backward:
                self._backward(executions)

    def _backward(self, executions: Sequence[Execution]) -> None:
        """The backward graph is compiled only now."""
        __tracebackhide__ = True
        with refusals(self.backend):
            try:
                add_gradients([execution.backward_pass() for execution in executions])
            except RefusedError as error:
                raise error.__cause__ or error from None

    def _part(self, execution: Execution) -> "_Part":
        op = execution.expected.op
        args, kwargs = self._arguments(execution)
        if not op.is_snippet:
            return _Part(self.operator(op, execution.call.form), args, kwargs)
        started = Snippet(*args).start(kwargs)
        return _Part(started.function, started.arguments, {}, started.finish)

    def diagnosed(self, expected: Expected, call: Call, mismatch: Mismatch) -> Mismatch | Unchecked:
        if mismatch.error and self._outcome(Compiled(CPU, STAGES[-1]), expected, call) == "raises":
            return Unchecked(
                "torch.compile cannot trace this call for any back end", mismatch.problem
            )
        if self._outcome(Eager(self.device), expected, call):
            return replace(mismatch, stage=EAGER_MODE, diagnosis="eager mode is wrong too")
        own = backend_name(self.backend or current_adapter().compile_backend)
        stages = itertools.takewhile(own.__ne__, STAGES)
        wrong = (s for s in stages if self._outcome(Compiled(self.device, s), expected, call))
        stage = next(wrong, own)
        where = {"eager": "Dynamo (backend='eager')", "aot_eager": "AOTAutograd (aot_eager)"}
        diagnosis = f"eager mode is right, and it first goes wrong in {where.get(stage, stage)}"
        return replace(mismatch, stage=stage, diagnosis=diagnosis)

    def _outcome(self, executor: Eager, expected: Expected, call: Call) -> str | None:
        """How another executor fails at the call, after the same earlier calls, if it does."""
        try:
            for earlier in self._calls[signature(call)][:-1]:
                executor.make(*earlier)
            verdict = executor.check(executor.make(expected, call))
        except AssertionError:
            return "is wrong"
        except Exception:
            return "raises"
        return "is wrong" if isinstance(verdict, Mismatch) else None


@dataclass(frozen=True)
class _Part:
    """One call's share of a graph."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    finish: Callable[[Any], Any] = lambda result: result


def _all_of(functions: Sequence[Callable[..., Any]]) -> Callable[[Any], list[Any]]:
    return lambda given: [functions[i](*args, **kwargs) for i, (args, kwargs) in enumerate(given)]
