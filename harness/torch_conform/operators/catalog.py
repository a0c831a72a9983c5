"""The operators of the installed torch. The only module that imports `op_db`, which is slow."""

import functools
import math
import random
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from torch_conform.device import settings
from torch_conform.operators.calls import Call, call, leaves
from torch_conform.operators.values import EVERY_DTYPE, Domain

# `op_db` says that they have none, because without `dim` they do not.
_HAVE_OUT_WITH_A_DIM = ("median", "nanmedian", "prod", "sum")
_PYTHON_RANDOM = settings.Setting("the random state", random.getstate, random.setstate)


@dataclass(frozen=True, eq=False)
class Operator:
    name: str  # with its variant, such as div.floor_rounding
    base_name: str
    function: Callable[..., Any]
    in_place: Callable[..., Any] | None
    has_out: bool
    dtypes: frozenset[torch.dtype]
    backward_dtypes: frozenset[torch.dtype]
    # What CUDA has too. A port may refuse the rest.
    usual_dtypes: frozenset[torch.dtype]
    usual_backward_dtypes: frozenset[torch.dtype]
    domains: tuple[Domain, ...]  # one for each operand of an elementwise function, else empty
    generate: Callable[[torch.dtype, bool], Iterable[Call]]

    def __repr__(self) -> str:
        return self.name


@functools.cache
def operators() -> dict[str, Operator]:
    from torch.testing._internal import common_methods_invocations as upstream

    # It reseeds on each call, which would hide whether an operator is random.
    vars(upstream)["wrapper_set_seed"] = lambda op, *args, **kwargs: op(*args, **kwargs)
    found = [*map(_from_op_info, upstream.op_db), _copy()]
    return {op.name: op for op in sorted(found, key=lambda op: op.name)}


@functools.lru_cache(maxsize=512)
def samples(
    op: Operator,
    dtype: torch.dtype,
    backward: bool,
    seed: int,
    limit: int,
    most_elements: float = math.inf,
) -> list[Call]:
    """At most `limit` of torch's own samples. The seed changes their values, not their choice."""
    own_seed = zlib.crc32(f"{seed} {op.name} {dtype}".encode())
    with torch.random.fork_rng(devices=[], device_type="cpu"), settings.preserved([_PYTHON_RANDOM]):
        torch.default_generator.manual_seed(own_seed)
        random.seed(own_seed)
        # On a machine with a GPU, some samples name it.
        every = [sample for sample in op.generate(dtype, backward) if not _names_cuda(sample)]
    every = [s for s in every if sum(tensor.numel() for tensor in s.tensors) <= most_elements]
    # Samples come from nested loops, so a fixed step could meet one value of an argument only.
    spread = sorted(range(len(every)), key=lambda index: index * 0.6180339887 % 1)
    return [_tidied(every[index], index) for index in sorted(spread[:limit])]


def _names_cuda(sample: Call) -> bool:
    given = [getattr(leaf, "device", leaf) for leaf in leaves((sample.args, sample.kwargs))]
    return any(isinstance(leaf, str | torch.device) and "cuda" in str(leaf) for leaf in given)


def _tidied(sample: Call, number: int) -> Call:
    tensors = [
        tensor.detach().resolve_conj().resolve_neg().requires_grad_(tensor.requires_grad)
        for tensor in sample.tensors
    ]
    free = [i for i, t in enumerate(tensors) if t.is_floating_point() or t.is_complex()]
    tidy = sample.with_tensors(tensors)
    return Call(tidy.args, tidy.kwargs, f"sample {number}", tuple(free))


def _from_op_info(info: Any) -> Operator:
    def generate(dtype: torch.dtype, backward: bool) -> Iterable[Call]:
        for sample in info.sample_inputs_func(info, "cpu", dtype, backward):
            yield call(sample.input, *sample.args, **sample.kwargs)

    def backward_dtypes(device_type: str) -> frozenset[torch.dtype]:
        return frozenset(
            info.supported_backward_dtypes(device_type) if info.supports_autograd else ()
        )

    return Operator(
        name=info.full_name,
        base_name=info.name,
        function=info.op,
        in_place=info.inplace_variant,
        has_out=info.supports_out or info.full_name in _HAVE_OUT_WITH_A_DIM,
        dtypes=frozenset(info.supported_dtypes("cpu")),
        backward_dtypes=backward_dtypes("cpu"),
        usual_dtypes=_of_a_recent_card(info.supported_dtypes("cuda")),
        usual_backward_dtypes=_of_a_recent_card(backward_dtypes("cuda")),
        domains=_domains(info),
        generate=generate,
    )


def _of_a_recent_card(dtypes: Collection[torch.dtype]) -> frozenset[torch.dtype]:
    """Without a card to ask, `op_db` leaves bfloat16 out of the matrix products."""
    is_left_out = torch.float16 in dtypes and not torch.cuda.is_available()
    return frozenset([*dtypes, *[torch.bfloat16] * is_left_out])


def _domains(info: Any) -> tuple[Domain, ...]:
    if hasattr(info, "rhs_make_tensor_kwargs"):
        return tuple(
            Domain(limits.get("low"), limits.get("high"), limits.get("exclude_zero", False))
            for limits in (info.lhs_make_tensor_kwargs, info.rhs_make_tensor_kwargs)
        )
    return (Domain(*info.domain),) if hasattr(info, "domain") else ()


def _copy() -> Operator:
    """`op_db` has no entry for `copy_`, on which every port stands."""

    def generate(dtype: torch.dtype, backward: bool) -> Iterable[Call]:
        for shapes in [((), ()), ((3, 5), (3, 5)), ((2, 3, 5), (3, 1)), ((4,), ())]:
            yield call(*(torch.testing.make_tensor(s, dtype=dtype, device="cpu") for s in shapes))

    dtypes = frozenset(EVERY_DTYPE)
    none: frozenset[torch.dtype] = frozenset()
    return Operator(
        "copy_", "copy_", torch.Tensor.copy_, None, False, dtypes, none, dtypes, none, (), generate
    )
