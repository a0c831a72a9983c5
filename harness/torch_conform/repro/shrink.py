"""Sketches that are plainer than a given one. Many will not fail, or not be valid at all."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.operators import judges
from torch_conform.operators.arrangement import Arrangement, Case, Form
from torch_conform.operators.catalog import operators
from torch_conform.operators.memory import Placement
from torch_conform.repro.sketch import COUNTING, ONES, SCATTERED, Sketch, evaluated
from torch_conform.repro.spelling import MOST_ELEMENTS


def plainer(sketch: Sketch) -> Iterator[Sketch]:
    """The largest gains first."""
    if sketch.poisons:
        yield replace(sketch, poisons=False)
    yield from (replace(sketch, case=case) for case in _plainer_arrangements(sketch.case))
    yield from _formulas(sketch, large=True)
    yield from _smaller(sketch)
    yield from _formulas(sketch, large=False)
    yield from _rounded(sketch)
    if sketch.case.backward and sketch.gradient != ONES:
        yield replace(sketch, gradient=ONES)


def _plainer_arrangements(case: Case) -> Iterator[Case]:
    arrangement, call = case.arrangement, case.call
    if case.backward:
        forward = replace(arrangement, outer=Placement.AS_GIVEN)
        yield replace(case, backward=False, arrangement=forward)
    if arrangement.form is not Form.FUNCTION:
        yield replace(case, arrangement=Arrangement(Form.FUNCTION, arrangement.operands))
    if arrangement.outer is not Placement.AS_GIVEN:
        yield replace(case, arrangement=replace(arrangement, outer=Placement.AS_GIVEN))
    for index in arrangement.operands:
        others = {i: placement for i, placement in arrangement.operands.items() if i != index}
        yield replace(case, arrangement=replace(arrangement, operands=others))
    for index, tensor in enumerate(call.tensors):
        if not tensor.is_contiguous() or tensor.storage_offset():
            dense = tensor.clone(memory_format=torch.contiguous_format)
            yield replace(case, call=call.with_tensor(index, dense))
    for key in (key for key in call.kwargs if key != "device"):
        fewer = replace(call, kwargs={k: v for k, v in call.kwargs.items() if k != key})
        if len(fewer.tensors) == len(call.tensors):
            yield replace(case, call=fewer)


def _smaller(sketch: Sketch) -> Iterator[Sketch]:
    """Dimensions of one size shrink together, as the operands' shapes must still agree."""
    sizes = {size for tensor in sketch.case.call.tensors for size in tensor.shape if size > 1}
    for size in sorted(sizes, reverse=True):
        powers = [2**bits for bits in range((size - 1).bit_length())]
        steps = {1, size // 2, powers[-1], *(power + 1 for power in powers)}
        steps |= {size - 1} if size <= 8 else set()
        for smaller in sorted(step for step in steps if 0 < step < size):
            for start in dict.fromkeys((0, size - smaller, size // 2 - smaller // 2)):
                before = sketch.before and _narrowed(sketch.before, size, start, smaller)
                case = _narrowed(sketch.case, size, start, smaller)
                yield _refreshed(replace(sketch, case=case, before=before))


def _narrowed(case: Case, size: int, start: int, length: int) -> Case:
    def narrow(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return length if type(leaf) is int and leaf == size and size > 3 else leaf
        part = leaf.detach()
        if size in part.shape:
            window = slice(start, start + length)
            part = part[tuple(window if each == size else slice(None) for each in part.shape)]
            part = part.clone() if leaf.is_contiguous() else part
        is_index = leaf.dtype is torch.int64 and not any(leaf is t for t in free)
        if is_index and part.numel() and part.min() >= 0 and length <= part.max() < size:
            part = part.clamp(max=length - 1)
        return part.requires_grad_(leaf.requires_grad)

    free = [case.call.tensors[index] for index in case.call.free]
    return replace(case, call=case.call.mapped(narrow))


def _refreshed(sketch: Sketch) -> Sketch:
    call = sketch.case.call
    for index, formula in sketch.formulas.items():
        call = call.with_tensor(index, evaluated(formula, call.tensors[index]))
    return replace(sketch, case=replace(sketch.case, call=call))


def _free_operands(sketch: Sketch) -> Iterator[tuple[int, Tensor]]:
    call = sketch.case.call
    for index in call.free or range(len(call.tensors) * bool(operators()[sketch.case.op].domains)):
        tensor = call.tensors[index].detach()
        if tensor.numel() and tensor.is_contiguous() and not tensor.storage_offset():
            yield index, tensor


def _formulas(sketch: Sketch, large: bool) -> Iterator[Sketch]:
    # With ties, a right device may choose otherwise than the CPU does.
    may_tie = (
        sketch.case.op not in judges.CHOOSE_AMONG_TIES and sketch.case.op not in judges.PROPERTIES
    )
    for index, tensor in _free_operands(sketch):
        if index in sketch.formulas or (tensor.numel() > MOST_ELEMENTS) != large:
            continue
        formulas = [ONES] * (may_tie and large) + [COUNTING, SCATTERED]
        formulas += _formulas_like(tensor) if large else []
        for formula in formulas:
            if _is_in_domain(sketch.case, index, evaluated(formula, tensor)):
                yield _refreshed(replace(sketch, formulas={**sketch.formulas, index: formula}))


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


def _rounded(sketch: Sketch) -> Iterator[Sketch]:
    for index, tensor in _free_operands(sketch):
        if tensor.is_floating_point() and index not in sketch.formulas:
            for decimals in (0, 2):
                rounded = tensor.double().round(decimals=decimals).to(tensor.dtype)
                is_new = not rounded.nan_to_num().equal(tensor.nan_to_num())
                keeps_distinct = rounded.unique().numel() == tensor.unique().numel()
                if is_new and keeps_distinct and _is_in_domain(sketch.case, index, rounded):
                    call = sketch.case.call.with_tensor(index, rounded)
                    yield replace(sketch, case=replace(sketch.case, call=call))


def _is_in_domain(case: Case, index: int, values: Tensor) -> bool:
    domains = operators()[case.op].domains
    if index >= len(domains) or values.is_complex() or values.dtype is torch.bool:
        return True
    return bool(domains[index].confine(values).nan_to_num().equal(values.nan_to_num()))
