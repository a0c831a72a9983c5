"""Makes the spec of a kernel that is called directly, as `torch.ops` has it.

Its name has a namespace, as in aten.glu_jvp. A port need not have such a kernel, unless
`usual_dtypes` says so.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.calls import Call, call, leaves, map_tensors
from torch_conform.calls.schema import Overload, computation_named, name_of
from torch_conform.calls.values import EVERY_FLOAT, Draw, NoSuchCallError
from torch_conform.ops.spec import Family, OpSpec, Recipe, kernel_spec, spec_of

#: Each makes one spec, or none if this torch lacks the kernel, from the operators of `op_db`.
Maker = Callable[[dict[str, OpSpec]], OpSpec | None]
MAKERS: list[Maker] = []

_SAMPLES_SEARCHED = 48


def kernel(
    names: str,
    family: Family | None,
    *recipes: Recipe,
    dtypes: Collection[torch.dtype] = EVERY_FLOAT,
    backward: bool = False,
    needed: Collection[torch.dtype] = (),
    **facts: Any,
) -> None:
    """Defines kernels that no operator of `op_db` calls. A port must have the `needed` dtypes."""
    facts = {
        "family": family,
        "recipes": recipes,
        "dtypes": frozenset(dtypes),
        "backward_dtypes": frozenset(EVERY_FLOAT).intersection(dtypes if backward else ()),
        "usual_dtypes": frozenset(needed),
        "usual_backward_dtypes": frozenset(needed),
        "is_rare": True,
    } | facts
    MAKERS.extend(partial(lambda name, _: direct_spec(name, **facts), n) for n in names.split())


def inside(caller: str, names: str, **facts: Any) -> None:
    """Defines kernels that an operator of `op_db` calls, but not in all of their forms.

    Their arguments are those that they get when that operator runs on the CPU.
    """
    for name in names.split():
        MAKERS.append(partial(_inner_spec, caller.replace("F.", "nn.functional."), name, facts))


def direct_spec(name: str, **facts: Any) -> OpSpec | None:
    """It shares the kernel's error rule, but its reference is the CPU's own kernel.

    A name may end with an overload's, where torch would convert the arguments to suit another.
    """
    base, _, variant = name.partition(".")
    packet = getattr(torch.ops.aten, base, None)
    if not (function := getattr(packet, variant, None) if variant else packet):
        return None
    known = replace(spec_of(base.removesuffix("_")), family=None, recipes=(), reference=None)
    has_out = facts.get("has_out", not variant)
    out_names = facts.get("out_names", _out_names(packet)) * has_out
    known = replace(known, **facts)
    # `torch.ops` prints a list of tensors for each overload that it does not fit, which is slow.
    home = torch if base.startswith("_foreach_") else torch.ops.aten
    function = (
        function if variant else _Function(getattr(home, base), out_names, known.public_results)
    )
    return replace(
        known,
        name=f"aten.{name}",
        spelling=f"torch.ops.aten.{name}",
        base_name=f"aten::{base}",
        function=function,
        in_place=None if variant or name.endswith("_") else getattr(home, f"{name}_", None),
        has_out=bool(out_names),
        out_names=out_names,
        public_results=None,
        takes_device=False,
    )


def overload_spec(name: str) -> OpSpec:
    """For any of ATen's computations, such as aten.mm.default. Raises `KeyError` for another."""
    known = kernel_spec(computation_named(name))
    spec = direct_spec(name.removeprefix("aten."), rule=known.rule)
    assert spec
    return replace(spec, public_results=known.public_results)


def _out_names(packet: Any) -> tuple[str, ...]:
    """Those of an `out=` overload with a kernel of its own. torch generates the others."""
    for overload in (getattr(packet, each) for each in packet.overloads()):
        names = tuple(each.name for each in overload._schema.arguments if each.is_out)
        if names and torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), "CPU"):
            return names
    return ()


@dataclass(frozen=True)
class _Function:
    """A kernel that takes `out=` as torch's functions do, and leaves out its scratch results."""

    packet: Any
    out_names: tuple[str, ...]
    public_results: int | None

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if out is not None:
            outs = leaves(out)
            if self.public_results:
                scratch = self.packet(*map_tensors(Tensor.clone, args), **kwargs)[len(outs) :]
                outs += map(torch.empty_like, scratch)
            kwargs |= dict(zip(self.out_names, outs, strict=True))
        results = self.packet(*args, **kwargs)
        return results[: self.public_results] if self.public_results else results


def _inner_spec(
    caller_name: str, name: str, facts: dict[str, Any], operators: dict[str, OpSpec]
) -> OpSpec | None:
    if not (caller := operators.get(caller_name)):
        return None
    is_backward = "backward" in name

    def samples(dtype: torch.dtype, _: bool) -> Iterator[Call]:
        made = [_made(recipe, Draw(dtype, is_backward)) for recipe in caller.recipes]
        outer = [*filter(None, made), *caller.samples(dtype, is_backward)]
        inner = (_call_inside(caller, name, each) for each in outer[:_SAMPLES_SEARCHED])
        return filter(None, inner)

    dtypes = facts.get("dtypes", caller.backward_dtypes if is_backward else caller.dtypes)
    inherited = {"samples": samples, "is_inner": True, "leniency": caller.leniency}
    return direct_spec(name, **inherited | facts | {"dtypes": frozenset(dtypes)})


def _made(recipe: Recipe, draw: Draw) -> Call | None:
    with suppress(NoSuchCallError):
        return recipe(draw)
    return None


def _call_inside(caller: OpSpec, name: str, outer: Call) -> Call | None:
    """The first call of the kernel that this call of the caller makes, forward or backward."""
    found = []

    class Listener(TorchDispatchMode):
        def __torch_dispatch__(
            self, func: Overload, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if name_of(func) == name:
                dense = partial(map_tensors, lambda x: x.detach().contiguous().clone())
                found.append(call(*dense(args), **dense(kwargs or {})))
            return func(*args, **(kwargs or {}))

    with Listener(), suppress(RuntimeError, ValueError, IndexError):  # type: ignore[no-untyped-call]
        results = leaves(caller.function(*outer.args, **outer.kwargs))
        if roots := [x for x in results if isinstance(x, Tensor) and x.requires_grad]:
            torch.autograd.backward(roots, [Draw(x.dtype)(*x.shape) for x in roots])
    return next(iter(found), None)
