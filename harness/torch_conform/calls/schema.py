"""What the dispatcher says of an ATen overload and its arguments."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

Overload = torch._ops.OpOverload
#: A call's arguments, by their names in the schema.
Arguments = dict[str, Any]

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# They read or write files, or print.
_NOT_COMPUTATIONS = ("from_file", "_print")


def computation_named(name: str) -> Overload:
    """The overload that a file names, such as aten.mm.default. Raises `KeyError` with why not."""
    namespace, _, rest = name.partition(".")
    base, _, variant = rest.partition(".")
    if namespace != "aten" or base in _NOT_COMPUTATIONS:
        raise KeyError("only ATen's computations are replayed")
    # TorchScript has operators of its own under aten, which the dispatcher does not know.
    if not (variant and torch._C._dispatch_has_kernel(f"aten::{rest}".removesuffix(".default"))):
        raise KeyError(f"torch {torch.__version__} has no such operator")
    overload: Overload = getattr(getattr(torch.ops.aten, base), variant)
    return overload


@cache
def name_of(overload: Overload) -> str:
    """The operator's name, which is the same for its functional, in-place and `out=` forms."""
    name: str = overload.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


@cache
def is_view(overload: Overload) -> bool:
    return overload.is_view or torch.Tag.inplace_view in overload.tags


@cache
def is_composite(overload: Overload) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), COMPOSITE)


@cache
def argument_names(overload: Overload) -> list[str]:
    return [argument.name for argument in overload._schema.arguments]


@cache
def written_names(overload: Overload) -> list[str]:
    # Batch norm updates its statistics without saying so in its schema.
    secret = () if "backward" in overload.name() else ("running_mean", "running_var")
    declared = overload._schema.arguments
    return [
        a.name for a in declared if (a.alias_info and a.alias_info.is_write) or a.name in secret
    ]


@cache
def _defaults(overload: Overload) -> Arguments:
    return {a.name: a.default_value for a in overload._schema.arguments if a.has_default_value()}


def by_name(overload: Overload, args: Any, kwargs: Arguments) -> Arguments:
    """Every argument, with its default if it was not given."""
    names = argument_names(overload)
    given = _defaults(overload) | dict(zip(names, args, strict=False)) | kwargs
    return {name: given[name] for name in names}


def tensors_of(arguments: Arguments, names: Iterable[str] | None = None) -> dict[str, Tensor]:
    """The tensors among these arguments, or all, under labels such as 'self' and 'tensors[2]'."""
    found: dict[str, Tensor] = {}
    for name in arguments if names is None else names:
        value = arguments[name]
        if isinstance(value, list | tuple):
            found |= {f"{name}[{i}]": x for i, x in enumerate(value) if isinstance(x, Tensor)}
        elif isinstance(value, Tensor):
            found[name] = value
    return found


@contextmanager
def keys_in_force(functionalize: bool = False) -> Iterator[None]:
    """Turns on the dispatch keys that a mode turns off.

    Without them a kernel ignores the lazy conjugations that it makes itself, and a back end that
    functionalises does not wrap the tensors that arrive on it.
    """
    key = torch._C.DispatchKey
    with ExitStack() as stack:
        for each in (
            key.Conjugate,
            key.Negative,
            key.ZeroTensor,
            *[key.Functionalize] * functionalize,
        ):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(each, False))
        yield
