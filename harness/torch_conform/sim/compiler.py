"""The simulated device's `torch.compile` back end, which runs AOTAutograd's graphs node by node.

Faults of the kind 'miscompile' are planted here. Their expressions can use `torch`, the node's
arguments under their names in its schema, the functions of mistakes.py, and the public members of
`NodeCall`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from torch_conform.calls.schema import Arguments, Overload, by_name, name_of
from torch_conform.sim import mistakes
from torch_conform.sim.catalogue import Fault
from torch_conform.sim.planting import PlantedFault

_planted: dict[str, list[PlantedFault]] = defaultdict(list)
_remembered: dict[tuple[Any, ...], Any] = {}


def plant(faults: Iterable[Fault]) -> None:
    """Makes the miscompiles among these the only ones. The first that applies to a node fires."""
    _planted.clear()
    _remembered.clear()
    for fault in faults:
        for name in fault.nodes:
            _planted[name].append(PlantedFault(fault))


def sim_compiler(module: fx.GraphModule, inputs: list[Any]) -> Any:
    # Dynamo takes seconds to import, and most runs compile nothing.
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(
        fw_compiler=partial(_interpreted, False),
        bw_compiler=partial(_interpreted, True),
        keep_inference_input_mutations=True,
    )(module, inputs)


def _interpreted(is_backward: bool, module: fx.GraphModule, _: list[Any]) -> Callable[..., Any]:
    def run(inputs: list[Any]) -> Any:
        return _GraphRun(module, is_backward).boxed_run(inputs)

    vars(run)["_boxed_call"] = True
    return run


class _GraphRun(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, is_backward: bool) -> None:
        super().__init__(module)
        self.extra_traceback, self.is_backward = False, is_backward
        #: Each call so far, with its result. They are kept only while a fault is planted.
        self.calls: list[tuple[NodeCall, Any]] = []

    def run_node(self, n: fx.Node) -> Any:
        if not (_planted and isinstance(n.target, Overload)):
            return super().run_node(n)
        call = NodeCall(self, n, n.target)
        scope = vars(mistakes) | {name: getattr(call, name) for name in _MEMBERS} | call.arguments
        fault = next((f for f in _planted.get(call.name, ()) if f.applies(scope)), None)
        self.calls.append((call, result := fault.fire(call, scope) if fault else call.launch()))
        return result


class NodeCall:
    """One call of a graph's node, and what a compiler would know of its neighbours."""

    def __init__(self, run: _GraphRun, node: fx.Node, overload: Overload) -> None:
        self._run, self._node, self._overload = run, node, overload
        self._args, self._kwargs = run.fetch_args_kwargs_from_env(node)
        self.name, self.arguments = name_of(overload), by_name(overload, self._args, self._kwargs)

    @property
    def in_backward(self) -> bool:
        return self._run.is_backward

    @property
    def users(self) -> list[str]:
        """The operators that read its result, with 'output' if the graph returns that."""
        targets = (user.target for user in self._node.users)
        return [name_of(each) if isinstance(each, Overload) else str(each) for each in targets]

    def launch(self, /, **changes: Any) -> Any:
        """Runs the operator, with some arguments changed."""
        if changes:
            return self._overload(**self.arguments | changes)
        return self._overload(*self._args, **self._kwargs)

    def made_by(self, tensor: Any) -> str:
        """The operator whose result this is, or 'input'."""
        return next((call.name for call, result in self._run.calls if result is tensor), "input")

    def source(self, tensor: Tensor, argument: str = "self") -> Any:
        """An argument of the call that made this tensor."""
        return next(c.arguments[argument] for c, result in self._run.calls if result is tensor)

    def repeated(self, *ignored: str) -> Any:
        """The result of an earlier call that differs only in these arguments, or None."""

        def is_same(other: Arguments) -> bool:
            pairs = ((x, other.get(k)) for k, x in self.arguments.items() if k not in ignored)
            return all(
                x is y if torch.is_tensor(x) or torch.is_tensor(y) else x == y for x, y in pairs
            )

        alike = ((c, result) for c, result in self._run.calls if c.name == self.name)
        return next((result for call, result in alike if is_same(call.arguments)), None)

    def at_first(self, value: Any) -> Any:
        """The value that this node was given when its graph first ran."""
        return self._node.meta.setdefault("sim_first_value", value)

    def cached(self, value: Any) -> Any:
        """The value that this node was given in the first graph that had the same operators."""
        shape = tuple(str(node.target) for node in self._node.graph.nodes)
        return _remembered.setdefault((shape, self._node.name), value)


_MEMBERS = [name for name in vars(NodeCall) if not name.startswith("_")]
