"""The operators of the installed torch. No other module imports its slow tables of them."""

import functools
import math
import random
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from torch_conform.calls import Call, call, fetch, is_inexact, leaves
from torch_conform.calls.seeds import seeded
from torch_conform.calls.values import Domain, Draw
from torch_conform.device import settings
from torch_conform.ops import direct
from torch_conform.ops.elementwise import ELEMENTWISE
from torch_conform.ops.llm import PROGRAMS
from torch_conform.ops.snippets import SNIPPETS
from torch_conform.ops.spec import CUSTOM, DEFINED, OpSpec, Recipe, spec_of
from torch_conform.ops.triton_kernels import TRITON_KERNELS

_PYTHON_RANDOM = settings.Setting("the random state", random.getstate, random.setstate)


@functools.cache
def operators() -> dict[str, OpSpec]:
    """Each entry of `op_db`, each operator that was defined with its function, and each kernel."""
    with settings.unfrozen():  # or whatever runs next in this process could not set a flag
        from torch.testing._internal import common_methods_invocations as upstream

    # It reseeds on each call, which would hide whether an operator is random.
    vars(upstream)["wrapper_set_seed"] = lambda op, *args, **kwargs: op(*args, **kwargs)
    found = [*map(_from_op_info, upstream.op_db), *(op for op in DEFINED.values() if op.dtypes)]
    by_name = {op.name: op for op in found}
    found += filter(None, (make(by_name) for make in direct.MAKERS))
    return {op.name: op for op in sorted(found, key=lambda op: op.name)}


def _from_op_info(info: Any) -> OpSpec:
    def every_sample(dtype: torch.dtype, backward: bool) -> Iterable[Call]:
        return map(_call_of, info.sample_inputs_func(info, "cpu", dtype, backward))

    def invalid_calls() -> Iterable[Call]:
        return (_call_of(each.sample_input) for each in info.error_inputs_func(info, "cpu"))

    def backward_dtypes(device_type: str) -> Collection[torch.dtype]:
        return info.supported_backward_dtypes(device_type) if info.supports_autograd else ()

    spec, domains = spec_of(info.full_name), _domains(info)
    return replace(
        spec,
        base_name=info.name,
        function=info.op,
        in_place=info.inplace_variant,
        has_out=info.supports_out or spec.has_out,
        samples=every_sample,
        invalid_calls=info.error_inputs_func and invalid_calls,
        has_second_derivative=info.supports_autograd and info.supports_gradgrad,
        has_forward_derivative=info.supports_autograd and info.supports_forward_ad,
        dtypes=frozenset(info.supported_dtypes("cpu")),
        backward_dtypes=frozenset(backward_dtypes("cpu")),
        usual_dtypes=_of_a_recent_card(info.supported_dtypes("cuda")),
        usual_backward_dtypes=_of_a_recent_card(backward_dtypes("cuda")),
        domains=domains,
        promotes=len(domains) or spec.promotes,
        family=spec.family or (ELEMENTWISE if domains else None),
    )


def _call_of(sample: Any) -> Call:
    return call(sample.input, *sample.args, **sample.kwargs)


def operator_named(name: str) -> OpSpec:
    """One of `operators()`, a program of ours, an imported custom operator or an ATen overload."""
    known = (TRITON_KERNELS | SNIPPETS | PROGRAMS | CUSTOM).get(name) or operators().get(name)
    return known or direct.overload_spec(name)


def module_infos() -> list[Any]:
    """The entries of `module_db`."""
    with settings.unfrozen():
        from torch.testing._internal.common_modules import module_db

    return list(module_db)


def _of_a_recent_card(dtypes: Collection[torch.dtype]) -> frozenset[torch.dtype]:
    """CUDA's dtypes. Without a card to ask, `op_db` leaves bfloat16 out of the matrix products."""
    is_left_out = torch.float16 in dtypes and not torch.cuda.is_available()
    return frozenset([*dtypes, *[torch.bfloat16] * is_left_out])


def _domains(info: Any) -> tuple[Domain, ...]:
    if hasattr(info, "rhs_make_tensor_kwargs"):
        return tuple(
            Domain(limits.get("low"), limits.get("high"), limits.get("exclude_zero", False))
            for limits in (info.lhs_make_tensor_kwargs, info.rhs_make_tensor_kwargs)
        )
    return (Domain(*info.domain),) if hasattr(info, "domain") else ()


@functools.lru_cache(maxsize=512)
def samples(
    op: OpSpec, dtype: torch.dtype, backward: bool, seed: int, limit: int, largest: float = math.inf
) -> list[Call]:
    """At most `limit` of torch's own samples. The seed changes their values, not their choice."""
    own_seed = zlib.crc32(f"{seed} {op.name} {dtype}".encode())
    with seeded(own_seed), settings.preserved([_PYTHON_RANDOM]):
        random.seed(own_seed)
        # On a machine with a GPU, some samples name it.
        every = [sample for sample in op.samples(dtype, backward) if not _names_cuda(sample)]
    every = [s for s in every if sum(tensor.numel() for tensor in s.tensors) <= largest]
    # Samples come from nested loops, so a fixed step could meet one value of an argument only.
    spread = sorted(range(len(every)), key=lambda index: index * 0.6180339887 % 1)
    return [_tidied(every[index], index) for index in sorted(spread[:limit])]


def _names_cuda(sample: Call) -> bool:
    given = [getattr(leaf, "device", leaf) for leaf in leaves((sample.args, sample.kwargs))]
    return any(isinstance(leaf, str | torch.device) and "cuda" in str(leaf) for leaf in given)


def _tidied(sample: Call, number: int) -> Call:
    tensors = [fetch(tensor).requires_grad_(tensor.requires_grad) for tensor in sample.tensors]
    free = tuple(index for index, tensor in enumerate(tensors) if is_inexact(tensor))
    return replace(sample.with_tensors(tensors), note=f"sample {number}", free=free)


@functools.cache
def recipes_of(op: OpSpec, dtype: torch.dtype) -> Sequence[Recipe]:
    """Its own or, for an elementwise function, our operands with the options of torch's samples."""
    if op.recipes or not op.domains:
        return op.recipes
    domains = op.operand_domains(dtype)
    templates: dict[str, Call] = {}
    for sample in samples(op, dtype, backward=False, seed=0, limit=24):
        rest = call(*sample.args[len(domains) :], **sample.kwargs)
        if "alpha" in rest.kwargs and dtype.is_floating_point:
            rest.kwargs["alpha"] = 0.75
        if not rest.tensors and "memory_format" not in rest.kwargs:
            templates.setdefault(str(rest), rest)
    first, *others = list(templates.values())[:2] or [call()]

    def made(t: Draw, rest: Call, *shapes: tuple[int, ...]) -> Call:
        operands = [t(*shape, domain=each) for shape, each in zip(shapes, domains, strict=False)]
        return call(*operands, *rest.args, **rest.kwargs)

    def fixed(rest: Call) -> Recipe:
        return lambda t: made(t, rest, (2, 3, 4, 5), (2, 3, 4, 5))

    recipes: list[Recipe] = [lambda t, rows=5, n=37: made(t, first, (rows, n), (rows, n))]
    recipes += map(fixed, [first, *others])
    if len(domains) == 2:
        recipes += [lambda t: made(t, first, (3, 4, 37), (4, 1))]
    if dtype is torch.float32:
        # Many chips handle four dimensions, and fold any more into those.
        recipes += [lambda t: made(t, first, (2, 3, 2, 3, 4), (2, 1, 2, 1, 4))]
    return recipes
