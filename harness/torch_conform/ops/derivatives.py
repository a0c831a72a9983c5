"""An operator's derivatives as operators of their own, which the oracle judges like any other."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torch_conform.calls import Call, is_inexact, leaves, map_tensors
from torch_conform.ops.rules import Rule
from torch_conform.ops.spec import OpSpec


def gradient_of(op: OpSpec) -> OpSpec:
    """Gives the gradients of its operands. Its own backward pass is the second derivative."""
    return _derived(op, _gradients)


def tangent_of(op: OpSpec) -> OpSpec:
    """Gives the forward-mode derivatives of its results, for the call of a backward test."""

    def with_duals(call: Call) -> Call:
        for adjust in filter(None, (op.adjust, op.adjust_backward)):
            call = adjust(call)
        return call.with_keywords(duals=tuple(x.requires_grad for x in call.tensors))

    return replace(_derived(op, _tangents), adjust=with_duals, adjust_backward=None)


def _derived(op: OpSpec, derive: Callable[..., list[Tensor]]) -> OpSpec:
    return replace(
        op,
        function=partial(derive, op.function, op.public_results),
        reference=op.reference and partial(derive, op.reference, op.public_results),
        in_place=None,
        has_out=False,
        rule=Rule(),
        has_parameter=True,  # so that no special value of the operator itself is asked for
        public_results=None,
        also_right=None,
        signs_zeros=False,
        widens=False,
        divides_gradient=False,
        takes_dtype=False,
    )


def _direction(like: Tensor) -> Tensor:
    """The same values on every device and in every dtype, none of them zero."""
    values = (torch.arange(like.numel()) * 7 % 11 - 5.5).view(like.shape) / 4
    return values.to(like.dtype).to(like.device)


def _gradients(
    function: Callable[..., Any], public: int | None, /, *args: Any, **kwargs: Any
) -> list[Tensor]:
    operands = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor) and x.requires_grad]
    results = leaves(function(*args, **kwargs))[:public]
    roots = [x for x in results if isinstance(x, Tensor) and x.requires_grad]
    # The incoming gradient depends on the result, so that even a linear operator has a second one.
    sent = [root * _direction(root) for root in roots]
    return list(
        torch.autograd.grad(roots, operands, sent, create_graph=True, materialize_grads=True)
    )


def _tangents(
    function: Callable[..., Any], public: int | None, /, *args: Any, duals: Any, **kwargs: Any
) -> list[Tensor]:
    is_dual = iter(duals)

    def dual(x: Tensor) -> Tensor:
        return forward_ad.make_dual(x, _direction(x)) if next(is_dual) else x

    with forward_ad.dual_level():
        args, kwargs = map_tensors(dual, (args, kwargs))
        results = [x for x in leaves(function(*args, **kwargs))[:public] if is_inexact(x)]
        tangents = (forward_ad.unpack_dual(x).tangent for x in results)
        return [x.clone() for x in tangents if x is not None]
