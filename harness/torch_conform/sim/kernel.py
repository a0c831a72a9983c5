"""The one kernel that serves nearly every operator: the CPU's, run on the device's memory."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_conform.device import kernel_trace
from torch_conform.sim import memory
from torch_conform.sim.card import CARD

Arguments = dict[str, Any]
# By the id of each CPU tensor that a kernel is given: the caller's tensor, and that one.
Originals = dict[int, tuple[Tensor, Tensor]]

#: By a kernel's name, what runs in its place. It is also told which arguments are on the CPU.
REPLACEMENTS: dict[str, Callable[["Kernel", Arguments, set[str]], Any]] = {}

_NUMBERS = (bool, int, float, complex)
_COPIES = ("copy", "_to_copy", "_local_scalar_dense")
# The arguments that may be on the CPU whatever their size, as on CUDA.
_HOST_ARGUMENTS = {
    "copy": ("self", "src"),
    "_to_copy": ("self",),
    "index": ("indices",),
    "_index_put_impl": ("indices",),
    "_ctc_loss": ("targets", "input_lengths", "target_lengths"),
    "_ctc_loss_backward": ("targets", "input_lengths", "target_lengths"),
}


def find_operator(qualified_name: str) -> Any:
    """Returns the overload that the dispatcher knows by a name such as 'aten::add.out'."""
    namespace, _, name = qualified_name.partition("::")
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


class Signature:
    """What a kernel needs to know of its operator's schema."""

    def __init__(self, operator: Any) -> None:
        arguments = operator._schema.arguments
        self.names = [a.name for a in arguments]
        self.defaults = {a.name: a.default_value for a in arguments if a.has_default_value()}
        self.tensors = [a.name for a in arguments if str(a.type) == "Tensor"]
        self.written = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
        self.is_random = torch.Tag.nondeterministic_seeded in operator.tags


class Kernel:
    def __init__(self, qualified_name: str) -> None:
        self.qualified_name = qualified_name
        #: The same for the functional, in-place and `out=` forms.
        self.name = qualified_name.partition("::")[2].partition(".")[0].removesuffix("_")

    # Looked up on first use: doing so for every operator would take most of a second.
    @cached_property
    def operator(self) -> Any:
        return find_operator(self.qualified_name)

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.operator)

    # A real kernel's insides are not seen either, and this one's dozen calls would be slow to see.
    @kernel_trace.recording(False)
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.signature.names, args, strict=False), **kwargs)
        if self.name in _COPIES:
            CARD.synchronize()
        else:
            CARD.catch_up()
        originals: Originals = {}
        arguments = {name: self._to_host(name, value, originals) for name, value in given.items()}
        try:
            result = self._launch(given, arguments)
        finally:
            self._follow_outputs(arguments, originals)
        destination = given.get("device")
        if destination is not None and destination.type == "cpu":
            return result
        return _to_device(result, originals)

    def run(self, arguments: Arguments) -> Any:
        """Runs the operator on CPU tensors."""
        operator = self.operator
        for name in self.signature.tensors:
            if type(arguments.get(name)) in _NUMBERS:
                # The dispatcher has unwrapped a scalar, which only another overload may accept.
                operator = self.operator.overloadpacket
        if not self.signature.is_random:
            return operator._op(**arguments)
        with CARD.drawing():
            return operator._op(**arguments)

    def _launch(self, given: Arguments, arguments: Arguments) -> Any:
        if CARD.is_poisoned and self.name not in _COPIES:
            result = self.run(arguments)
            for output in tree_leaves(result):
                if isinstance(output, Tensor):
                    output.fill_(memory.JUNK)
            return result
        if replacement := REPLACEMENTS.get(self.name):
            on_cpu = {name for name, value in given.items() if getattr(value, "is_cpu", False)}
            return replacement(self, arguments, on_cpu)
        return self.run(arguments)

    def _to_host(self, name: str, value: Any, originals: Originals) -> Any:
        if isinstance(value, Tensor):
            if value.is_cpu:
                self._check_host_argument(name, value)
            alias = value if value.is_cpu or value.is_meta else memory.on_host(value)
            originals[id(alias)] = value, alias
            return alias
        if type(value) is list:
            return [self._to_host(name, item, originals) for item in value]
        if type(value) is torch.device and value.type == memory.device().type:
            return memory.CPU
        if name == "generator" and value is not None:
            raise RuntimeError(
                f"Expected a '{memory.device().type}' device type for generator but found 'cpu'"
            )
        return value

    def _check_host_argument(self, name: str, tensor: Tensor) -> None:
        is_scalar = tensor.dim() == 0 and name not in self.signature.written
        if not is_scalar and name not in _HOST_ARGUMENTS.get(self.name, ()):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{memory.device()} and cpu! (argument {name} of {self.qualified_name})"
            )

    def _follow_outputs(self, arguments: Arguments, originals: Originals) -> None:
        for name in self.signature.written:
            written = arguments.get(name)
            for alias in written if type(written) is list else [written]:
                if id(alias) in originals and originals[id(alias)][0] is not alias:
                    memory.follow(*originals[id(alias)])


class PythonKernel(Kernel):
    """A kernel that a function of ours computes, in place of the CPU's."""

    def __init__(self, qualified_name: str, function: Callable[..., Any]) -> None:
        super().__init__(qualified_name)
        self._function = function

    def run(self, arguments: Arguments) -> Any:
        with CARD.drawing():
            return self._function(**self.signature.defaults | arguments)


class MetadataKernel(Kernel):
    """The kernel of a view or the like, whose CPU kernel touches no data and serves any device."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.name in REPLACEMENTS:
            return super().__call__(*args, **kwargs)
        return self.operator.redispatch(memory.CPU_KEYS, *args, **kwargs)


def _to_device(result: Any, originals: Originals) -> Any:
    if isinstance(result, Tensor):
        if id(result) in originals:
            return originals[id(result)][0]
        return memory.on_device(result) if result.is_cpu else result
    if isinstance(result, list | tuple):
        return type(result)(_to_device(item, originals) for item in result)
    return result
