"""Gives a vendor's own operator the tests that a built-in one gets."""

import inspect
import runpy
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor

from torch_conform.calls import Call, Placement, UncheckableError, is_inexact, leaves, values
from torch_conform.calls.tensors import FLOATS
from torch_conform.cases.example import ExampleRecipe
from torch_conform.cases.source import CallSource, ordinary
from torch_conform.execute.memory import place
from torch_conform.locations import SUITES
from torch_conform.operators import plan
from torch_conform.ops.spec import CUSTOM, NAN, Family, OpSpec
from torch_conform.results.sources import is_the_users
from torch_conform.results.text import describe

_FAMILY = Family(
    (values.large_mean, values.wide_spread, values.tiny, values.up_to_a_hundred),
    (values.one_sign,),
    specials=NAN,  # what an infinity gives depends on the algorithm
    multiplies_matrices=True,
)
_REGISTRATIONS = ("schema", "autograd_registration", "faketensor", "aot_dispatch_dynamic")


def custom_operator(
    operator: Callable[..., Any],
    reference: Callable[..., Any],
    example: Sequence[Any],
    keywords: Mapping[str, Any] | None = None,
    *,
    dtypes: Collection[torch.dtype] = FLOATS,
    contiguous: bool = False,
    accepts: Callable[..., bool] | None = None,
) -> type:
    """Returns a class of tests, to be kept under a name that begins with `Test`.

    operator: one of `torch.ops`, a `torch.library.custom_op`, or any function of tensors.
    reference: the same function in plain torch, for the CPU.
    example, keywords: the arguments of one valid call, on the CPU. Gradients are checked for the
        tensors that require one.
    dtypes: these take the place of the dtype of the example's first float.
    contiguous: it demands contiguous operands, so no other layout is tried.
    accepts: from a call's arguments, whether the operator is meant to take them.
    """
    if not isinstance(example, list | tuple):
        raise TypeError("the example is a tuple of the call's arguments, such as (x, weight)")
    call = Call(tuple(example), dict(keywords or {}))
    _check_the_example(call, reference)
    home = sys._getframe(1).f_globals
    name, spelling = _names(operator)
    recipe = ExampleRecipe(call, reference, list(_operand_names(call, reference)))
    has_gradients = any(tensor.requires_grad for tensor in call.tensors)
    differentiable = frozenset(filter(is_inexact, dtypes if has_gradients else ()))

    def adjust(call: Call) -> Call:
        if accepts and not accepts(*call.args, **call.kwargs):
            raise UncheckableError("the operator is not meant to take such a call")
        return call

    op = OpSpec(
        name.replace("::", "."),
        operator,
        name,
        spelling=spelling,
        imports=_imports(operator, home),
        is_custom=True,
        samples=recipe.as_given,
        dtypes=frozenset(dtypes),
        usual_dtypes=frozenset(dtypes),
        backward_dtypes=differentiable,
        usual_backward_dtypes=differentiable,
        family=_FAMILY,
        recipes=[recipe],
        adjust=adjust,
        reference=reference,
        needs_dense=contiguous,
        expandable=not contiguous,
        fused=True,
    )
    CUSTOM[op.name] = op
    return type("TestCustomOperator", (), _tests(op) | {"__module__": home["__name__"]})


def _check_the_example(call: Call, reference: Callable[..., Any]) -> None:
    if not call.tensors or not all(tensor.is_cpu for tensor in call.tensors):
        raise ValueError("the example needs a tensor, and each must be on the CPU")
    args, kwargs = call.bound(tensor.detach().clone() for tensor in call.tensors)
    try:
        reference(*args, **kwargs)
    except Exception as error:
        raise ValueError(f"the reference refuses the example: {describe(error)}") from error


def _registered(operator: Any) -> Any:
    """The overload, or the packet of overloads, if the dispatcher knows the operator."""
    found = getattr(operator, "_opoverload", operator)
    return found if isinstance(found, torch._ops.OpOverload | torch._ops.OpOverloadPacket) else None


def _names(operator: Any) -> tuple[str, str]:
    """Its name for `--op`, and the expression for it in a script."""
    if registered := _registered(operator):
        return "::".join(str(registered).split(".")[:2]), f"torch.ops.{registered}"
    owner = getattr(operator, "__self__", operator)  # an autograd function's `apply` has one
    module, name = owner.__module__, getattr(owner, "__qualname__", type(owner).__name__)
    spelling = f"{module}.{name}" + (f".{operator.__name__}" if owner is not operator else "")
    return f"{module.rpartition('.')[2]}::{name.rpartition('.')[2].strip('<>')}", spelling


def _imports(operator: Any, home: dict[str, Any]) -> tuple[str, ...]:
    """What defines the operator: its function's module, or else the file that tests it."""
    function = getattr(operator, "_init_fn", getattr(operator, "__self__", operator))
    module = sys.modules.get(getattr(function, "__module__", ""))
    if not module or module.__name__.partition(".")[0] == "torch" or vars(module) is home:
        return (str(Path(home["__file__"]).resolve()),)
    file = Path(module.__file__ or "")
    is_loose = "." not in module.__name__ and file.name != "__init__.py" and is_the_users(file)
    return (str(file.resolve()) if is_loose else module.__name__,)


def _operand_names(call: Call, reference: Callable[..., Any]) -> Iterator[str]:
    names = [*inspect.signature(reference).parameters] if inspect.isfunction(reference) else []
    names += [f"x{index}" for index in range(len(names), len(call.args))]
    for name, value in [*zip(names, call.args, strict=False), *call.kwargs.items()]:
        count = sum(isinstance(leaf, Tensor) for leaf in leaves(value))
        yield from [name] if count == 1 else (f"{name}{index}" for index in range(count))


@cache
def _suite() -> dict[str, Any]:
    return runpy.run_path(str(SUITES / "operators" / "test_operators.py"))


def _tests(op: OpSpec) -> dict[str, Any]:
    """The members of the class: those of the suite's tests that apply, and their fixtures."""
    tests = {name: test for name, test in _suite().items() if name.startswith("test_")}
    if _registered(op.function):
        tests["test_registration"] = _test_registration
    members = {name: staticmethod(test) for name, test in tests.items() if plan.applies(test, op)}
    return members | {
        "pytest_generate_tests": staticmethod(lambda metafunc: plan.generate_for([op], metafunc)),
        **{name: staticmethod(_suite()[name]) for name in ("source", "check")},
    }


@pytest.mark.parametrize("part", _REGISTRATIONS)
@plan.for_each_operator(FLOATS[:1], backward=FLOATS[:1], full=FLOATS, smoke=False)
def _test_registration(source: CallSource, part: str, device: torch.device) -> None:
    """Its schema, its autograd formula and its fake kernel agree with what it does."""
    call = next(ordinary(source))
    operands = [place(x, Placement.AS_GIVEN, device).tensor for x in call.tensors]
    pairs = zip(operands, call.tensors, strict=True)
    args, kwargs = call.bound((x.requires_grad_(given.requires_grad) for x, given in pairs), device)
    torch.library.opcheck(_registered(source.op.function), args, kwargs, test_utils=f"test_{part}")
