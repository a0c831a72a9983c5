"""Drafts that are plainer than a given one. Many will not fail, or not be valid at all."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, Form, Placement
from torch_conform.cases import simpler_kernels
from torch_conform.cases.simpler_snippets import simpler
from torch_conform.ops.op_db import operator_named
from torch_conform.repro.draft import COUNTING, ONES, SCATTERED, Draft, evaluated
from torch_conform.repro.source import MOST_ELEMENTS

# Their sums and products are exact, as a kernel that is judged exactly needs.
_SMALL = "(torch.arange({n}) * 37 % 101 % 5 - 2)"


def plainer(draft: Draft) -> Iterator[Draft]:
    """The largest gains first."""
    if draft.poisons:
        yield replace(draft, poisons=False)
    for index in range(len(draft.before)):
        yield replace(draft, before=draft.before[:index] + draft.before[index + 1 :])
    if operator_named(draft.call.op).is_triton:
        yield from _plainer_kernels(draft)
        return
    if operator_named(draft.call.op).is_snippet:
        for call in simpler(draft.call):
            before = tuple(replace(each, args=call.args) for each in draft.before)
            yield replace(draft, call=call, before=before, formulas={})
    yield from (replace(draft, call=call) for call in _plainer_calls(draft.call))
    yield from _formulas(draft, large=True)
    yield from _smaller(draft)
    yield from _formulas(draft, large=False)
    yield from _rounded(draft)
    if draft.call.backward and draft.gradient != ONES:
        yield replace(draft, gradient=ONES)


def _plainer_kernels(draft: Draft) -> Iterator[Draft]:
    if draft.call.placements:
        yield replace(draft, call=replace(draft.call, placements={}))
    if not draft.before:  # which must be launches of the very same kernel
        for call in simpler_kernels.simpler(draft.call):
            yield replace(draft, call=call, formulas={})
    for index, tensor in enumerate(draft.call.tensors):
        if index not in draft.formulas and tensor.numel() > MOST_ELEMENTS:
            for formula in (_SMALL, COUNTING):
                yield _refreshed(replace(draft, formulas={**draft.formulas, index: formula}))


def _plainer_calls(call: Call) -> Iterator[Call]:
    if call.backward or call.form is not Form.FUNCTION:
        yield replace(call, backward=False, form=Form.FUNCTION, outer=Placement.AS_GIVEN)
    if call.outer is not Placement.AS_GIVEN:
        yield replace(call, outer=Placement.AS_GIVEN)
    for index in call.placements:
        yield replace(
            call, placements={i: each for i, each in call.placements.items() if i != index}
        )
    for index, tensor in enumerate(call.tensors):
        if not tensor.is_contiguous() or tensor.storage_offset():
            yield call.with_tensor(index, tensor.clone(memory_format=torch.contiguous_format))
    for key in (key for key in call.kwargs if key != "device"):
        fewer = replace(call, kwargs={k: v for k, v in call.kwargs.items() if k != key})
        if len(fewer.tensors) == len(call.tensors):
            yield fewer


def _smaller(draft: Draft) -> Iterator[Draft]:
    """Dimensions of one size shrink together, as the operands' shapes must still agree."""
    sizes = {size for tensor in draft.call.tensors for size in tensor.shape if size > 1}
    for size in sorted(sizes, reverse=True):
        powers = [2**bits for bits in range((size - 1).bit_length())]
        steps = {1, size // 2, powers[-1], *(power + 1 for power in powers)}
        steps |= {size - 1} if size <= 8 else set()
        for smaller in sorted(step for step in steps if 0 < step < size):
            for start in dict.fromkeys((0, size - smaller, size // 2 - smaller // 2)):
                before = tuple(narrowed(each, size, start, smaller) for each in draft.before)
                call = narrowed(draft.call, size, start, smaller)
                yield _refreshed(replace(draft, call=call, before=before))


def narrowed(call: Call, size: int, start: int, length: int) -> Call:
    """Cuts every dimension of that size, and makes the arguments and indices agree."""

    def narrow(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return length if type(leaf) is int and leaf == size and size > 3 else leaf
        part = leaf.detach()
        if size in part.shape:
            window = slice(start, start + length)
            part = part[tuple(window if each == size else slice(None) for each in part.shape)]
            part = part.clone() if leaf.is_contiguous() else part
        is_index = leaf.dtype is torch.int64 and not any(leaf is t for t in free)
        if is_index and part.numel() and length <= part.max() < size:
            part = part.clamp(max=length - 1)
        return part.requires_grad_(leaf.requires_grad)

    free = [call.tensors[index] for index in call.free]
    return call.mapped(narrow)


def _refreshed(draft: Draft) -> Draft:
    call = draft.call
    for index, formula in draft.formulas.items():
        call = call.with_tensor(index, evaluated(formula, call.tensors[index]))
    return replace(draft, call=call)


def _free_operands(draft: Draft) -> Iterator[tuple[int, Tensor]]:
    call = draft.call
    for index in call.free or range(
        len(call.tensors) * bool(operator_named(draft.call.op).domains)
    ):
        tensor = call.tensors[index].detach()
        if tensor.numel() and tensor.is_contiguous() and not tensor.storage_offset():
            yield index, tensor


def _formulas(draft: Draft, large: bool) -> Iterator[Draft]:
    # With ties, a right device may choose otherwise than the CPU does.
    op = operator_named(draft.call.op)
    may_tie = not (op.properties or op.adjust_backward)
    for index, tensor in _free_operands(draft):
        if index in draft.formulas or (tensor.numel() > MOST_ELEMENTS) != large:
            continue
        formulas = [ONES] * (may_tie and large) + [COUNTING, SCATTERED]
        formulas += _formulas_like(tensor) if large else []
        for formula in formulas:
            if _is_in_domain(draft.call, index, evaluated(formula, tensor)):
                yield _refreshed(replace(draft, formulas={**draft.formulas, index: formula}))


def _formulas_like(tensor: Tensor) -> list[str]:
    """Rising, falling and scattered values of the same mean and spread."""
    real = (tensor.real if tensor.is_complex() else tensor).double()
    mean, spread = real.mean().item(), real.std().item()
    if not real.isfinite().all():
        return []
    return [
        "torch.arange({n})",
        "torch.arange({n}, 0, -1)",
        f"({SCATTERED}.double() * {spread / 2:.1g} + {mean:.3g})",
        f"(torch.arange({{n}}).double().sin() * {spread:.1g} + {mean:.3g})",
    ]


def _rounded(draft: Draft) -> Iterator[Draft]:
    for index, tensor in _free_operands(draft):
        if tensor.is_floating_point() and index not in draft.formulas:
            for decimals in (0, 2):
                rounded = tensor.double().round(decimals=decimals).to(tensor.dtype)
                is_new = not rounded.nan_to_num().equal(tensor.nan_to_num())
                keeps_distinct = rounded.unique().numel() == tensor.unique().numel()
                if is_new and keeps_distinct and _is_in_domain(draft.call, index, rounded):
                    call = draft.call.with_tensor(index, rounded)
                    yield replace(draft, call=call)


def _is_in_domain(call: Call, index: int, values: Tensor) -> bool:
    domains = operator_named(call.op).operand_domains(values.dtype)
    if index >= len(domains) or values.is_complex() or values.dtype is torch.bool:
        return True
    return bool(domains[index].confine(values).nan_to_num().equal(values.nan_to_num()))
