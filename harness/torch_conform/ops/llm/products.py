"""The matrix products of quantised and mixture-of-experts models."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, call
from torch_conform.calls.float8 import FORMATS, decoded
from torch_conform.calls.tensors import FLOATS
from torch_conform.calls.values import Draw, NoSuchCallError
from torch_conform.ops.llm.define import ANY_REFUSAL, program
from torch_conform.ops.low_precision import BLOCK, grouped_product, narrow_sum_error, scaled_product
from torch_conform.ops.spec import Choices


def _column_major(matrices: Tensor) -> Tensor:
    return matrices.mT.contiguous().mT


# float8


def scaled_mm(*operands: Any, **options: Any) -> Tensor:
    return torch._scaled_mm(*operands, **options)


def _float8_matrix(shape: tuple[int, int], name: str, values: str) -> Tensor:
    dtype = getattr(torch, f"float8_{name}")
    table = FORMATS[dtype].values
    if values in ("ordinary", "one sign"):
        return (torch.randn(shape) if values == "ordinary" else torch.rand(shape) + 1).to(dtype)
    limit = torch.finfo(dtype).smallest_normal if values == "subnormal" else torch.inf
    codes = (table.abs() < limit).nonzero().flatten().to(torch.uint8)
    return codes[torch.randint(len(codes), shape)].view(dtype)


def _scaled_call(
    t: Draw, m: int, k: int, n: int, formats: str, scales: str, values: str, **options: Any
) -> Call:
    if "blocks" in scales:  # cuBLAS wants whole blocks, in fours
        m, k, n = (size + -size % step for size, step in ((m, 4), (k, 4 * BLOCK), (n, BLOCK)))
    first, _, second = formats.partition("/")
    left = _float8_matrix((m, k), first, values)
    right = _float8_matrix((n, k), second or first, values).T
    shapes = {
        "tensors": ((), ()),
        "rows": ((m, 1), (1, n)),
        "blocks": ((m, k // BLOCK), (k // BLOCK, n // BLOCK)),
        "blocks of rows": ((m, k // BLOCK), (k // BLOCK, n)),
    }[scales]
    scale_a, scale_b = (torch.rand(shape) + 0.5 for shape in shapes)
    # Back ends differ on what a float8 result that overflows should be.
    scale_a *= 16 / float((decoded(left) @ decoded(right)).abs().max())
    if values == "one sign":  # so few distinct terms, if they were rounded, would all err one way
        scale_a, scale_b = (scale.log2().floor().exp2() for scale in (scale_a, scale_b))
    if "blocks" in scales:
        scale_a = _column_major(scale_a)
        scale_b = _column_major(scale_b) if scales == "blocks" else scale_b
    is_float8 = options["result"] != "wide"
    given: dict[str, Any] = {"out_dtype": left.dtype if is_float8 else t.dtype}
    if options["bias"]:
        given["bias"] = t(n)
    if options["result"] == "scaled float8":
        given["scale_result"] = torch.tensor(0.375)
    return call(left, right, scale_a, scale_b, **given, use_fast_accum=options["fast"])


SCALED = program(
    "scaled_mm",
    scaled_mm,
    Choices(
        _scaled_call,
        {
            "m": (32, 1, 17, 129, 300),
            "k": (64, 16, 272, 2064),
            "n": (48, 16, 272),
            "formats": ("e4m3fn", "e5m2/e4m3fn", "e4m3fn/e5m2"),
            "scales": ("tensors", "rows", "blocks", "blocks of rows"),
            "values": ("ordinary", "one sign", "subnormal", "every code"),
            "result": ("wide", "float8", "scaled float8"),
            "bias": (False, True),
            "fast": (False, True),
        },
        alone={"formats": ("e5m2",), "k": (40,), "n": (7,)},
    ),
    reference=scaled_product,
    needs=("float8_e4m3fn",),
    declines=ANY_REFUSAL,
    widens=True,
    narrow_sum_error=narrow_sum_error,
)
assert SCALED.choices
SCALED_FNUZ = program(
    "scaled_mm_fnuz",
    scaled_mm,
    Choices(
        _scaled_call,
        {
            **SCALED.choices.paired,
            "formats": ("e4m3fnuz", "e5m2fnuz/e4m3fnuz", "e4m3fnuz/e5m2fnuz"),
        },
    ),
    reference=scaled_product,
    needs=("float8_e4m3fnuz",),
    declines=ANY_REFUSAL,
    widens=True,
    narrow_sum_error=narrow_sum_error,
)

# Integers


def _bytes(shape: tuple[int, int], values: str) -> Tensor:
    """At the ends of the range, a sum outgrows 16 bits at once, and soon float32's digits."""
    low, high = {"any": (-128, 128), "lowest": (-128, -125), "highest": (125, 128)}[values]
    return torch.randint(low, high, shape, dtype=torch.int8)


def int_mm(left: Tensor, right: Tensor) -> Tensor:
    return torch._int_mm(left, right)


def _int_call(t: Draw, m: int, k: int, n: int, values: str, left: str, right: str) -> Call:
    matrices = _bytes((m, k), values), _bytes((k, n), values)
    pairs = zip(matrices, (left, right), strict=True)
    return call(*(_column_major(x) if order == "by columns" else x for x, order in pairs))


_VALUES = ("any", "lowest", "highest")
INTEGER = program(
    "int_mm",
    int_mm,
    Choices(
        _int_call,
        {
            "m": (32, 1, 17, 129),
            "k": (64, 8, 37, 264, 4104),
            "n": (48, 8, 7, 264),
            "values": _VALUES,
            "left": ("by rows", "by columns"),
            "right": ("by columns", "by rows"),
        },
    ),
    dtypes=(torch.int8,),
    reference=lambda left, right: (left.long() @ right.long()).int(),
    declines=ANY_REFUSAL,
)


def int8_weights(x: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
    return torch._weight_int8pack_mm(x, weights, scales)


def _int8_call(t: Draw, m: int, k: int, n: int, values: str) -> Call:
    return call(t(m, k), _bytes((n, k), values), t.between(0.002, 0.01, n))


INT8 = program(
    "int8_weights",
    int8_weights,
    Choices(
        _int8_call,
        {"m": (8, 1, 5, 67), "k": (64, 32, 288, 4128), "n": (64, 32, 5, 288), "values": _VALUES},
    ),
    reference=lambda x, weights, scales: x @ (weights * scales.view(-1, 1)).T,
    declines=ANY_REFUSAL,
)


def int4_weights(x: Tensor, codes: Tensor, scales_and_zeros: Tensor, tiles: int) -> Tensor:
    # Each back end packs the weights in its own way. The CPU's has kernels of another name.
    group = x.shape[1] // len(scales_and_zeros)
    try:
        pairs = (codes[:, ::2] * 16 + codes[:, 1::2]).to(torch.uint8)
        packed = torch._convert_weight_to_int4pack(pairs, tiles)
    except NotImplementedError:
        packed = torch._convert_weight_to_int4pack_for_cpu(codes, tiles)
        return torch._weight_int4pack_mm_for_cpu(x, packed, group, scales_and_zeros)
    return torch._weight_int4pack_mm(x, packed, group, scales_and_zeros)


def _int4_reference(x: Tensor, codes: Tensor, scales_and_zeros: Tensor, tiles: int) -> Tensor:
    group = x.shape[1] // len(scales_and_zeros)
    scales, zeros = scales_and_zeros.repeat_interleave(group, 0).unbind(-1)
    return x @ ((codes.T - 8) * scales + zeros)


def _int4_call(t: Draw, m: int, k: int, n: int, group: int, tiles: int) -> Call:
    scales, zeros = t.between(0.05, 0.2, k // group, n), t.between(-0.3, 0.3, k // group, n)
    codes = torch.randint(16, (n, k), dtype=torch.int32)
    return call(t(m, k), codes, torch.stack([scales, zeros], -1), tiles)


INT4 = program(
    "int4_weights",
    int4_weights,
    Choices(
        _int4_call,
        {
            "m": (8, 1, 5, 67),
            "k": (256, 768, 2048),
            "n": (64, 16, 80, 272),
            "group": (32, 64, 128, 256),
            "tiles": (2, 4, 8),
        },
    ),
    reference=_int4_reference,
    declines=ANY_REFUSAL,
)

# Groups

_GROUPS = {
    "even": (16, 16, 16, 16),
    "ragged": (3, 1, 37, 130, 5),
    "first empty": (0, 0, 19, 13),
    "middle empty": (16, 0, 0, 24),
    "last empty": (21, 11, 0, 0),
    "one": (40,),
    "many": (0, 1, 2, 5) * 32,
}


def grouped_mm(left: Tensor, right: Tensor, offs: Tensor | None = None) -> Tensor:
    return torch._grouped_mm(left, right, offs)


def _grouped_call(t: Draw, divided: str, groups: str, k: int, n: int, weights: str) -> Call:
    """`divided` is what the groups divide: tokens are rows, but terms in the weights' gradient."""
    if t.backward and divided in ("terms", "columns"):
        raise NoSuchCallError("no model differentiates these forms")
    # A group must start at a multiple of 16 bytes, along the dimension that is dense.
    sizes = [size + -size % 8 * (divided == "columns") for size in _GROUPS[groups]]
    count, total = len(sizes), sum(sizes)
    offs = torch.tensor(list(accumulate(sizes)), dtype=torch.int32)
    by_columns = weights == "by columns"

    def matrix(*shape: int, transposed: bool = by_columns) -> Tensor:
        drawn = t(*shape).detach()
        return (_column_major(drawn) if transposed else drawn).requires_grad_(t.backward)

    if divided == "rows":
        return call(t(total, k), matrix(count, k, n), offs)
    if divided == "terms":
        return call(matrix(k, total, transposed=True), t(total, n), offs)
    if divided == "columns":
        return call(t(count, n, k), matrix(k, total), offs)
    return call(t(count, 24, k), matrix(count, k, n))


GROUPED = program(
    "grouped_mm",
    grouped_mm,
    Choices(
        _grouped_call,
        {
            "divided": ("rows", "terms", "columns", "nothing"),
            "groups": tuple(_GROUPS),
            "k": (32, 16, 136),
            "n": (48, 16, 136),
            "weights": ("by columns", "by rows"),
        },
        any_gradient=False,  # transposed, its ragged groups would not start where they must
    ),
    backward=FLOATS,
    reference=grouped_product,
    declines=ANY_REFUSAL,
)
