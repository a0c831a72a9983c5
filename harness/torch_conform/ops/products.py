"""Matrix products, convolutions and distances."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, call, values
from torch_conform.calls.schema import Arguments
from torch_conform.calls.values import Draw, NoSuchCallError
from torch_conform.ops.gradients import Results, gradients_of
from torch_conform.ops.rounding import LENIENT
from torch_conform.ops.rules import Args, Kind, Rule
from torch_conform.ops.spec import NAN, Family, define

aten = torch.ops.aten


def _adds_a_product(multiply: Callable[[Tensor, Tensor], Tensor]) -> Rule:
    def formula(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        product = multiply(a, b) if alpha == 1 else multiply(a, b) * alpha
        return product if beta == 0 else torch.add(product, x, alpha=beta)

    return Rule(formula=formula, wide_inside=True, terms=lambda args, _: args[1].shape[-1] + 1)


def _rows_and_columns(a: Arguments, dims: int) -> list[Any]:
    left, right = ("batch1", "batch2") if "batch1" in a else ("mat1", "mat2")
    rows, columns = ((left, "self"), (right, "self")) if left in a else (("self",), (right,))
    return [(-2, rows), (-1, columns), *([(-3, None)] if dims == 3 else [])]


MATMUL = Family(
    (values.large_mean, values.tiny, values.huge), (values.one_sign,), multiplies_matrices=True
)
_DOTS = Rule(Kind.SUM, of_products=True, terms=lambda args, _: args[0].shape[-1])
_MATRICES = {"precision_flag": "matmul", "batch_axes": _rows_and_columns}
MATMUL(
    "mm",
    lambda t, m=5, k=19, n=7: call(t(m, k), t(k, n)),
    # Large and aligned enough for a matrix unit, which may have fewer digits.
    lambda t: call(t(128, 128), t(128, 128)),
    rule=_DOTS,
    **_MATRICES,
)
MATMUL(
    "bmm",
    lambda t, b=3, m=5, k=19, n=7: call(t(b, m, k), t(b, k, n)),
    lambda t: call(t(2, 64, 64), t(2, 64, 64)),
    rule=_DOTS,
    **_MATRICES,
)
MATMUL(
    "matmul",
    lambda t, b=3, m=5, k=19, n=7: call(t(b, m, k), t(k, n)),
    lambda t: call(t(2, 1, 32, 64), t(3, 64, 32)),
    precision_flag="matmul",
)
MATMUL(
    "addmm",
    lambda t, m=5, k=19, n=7: call(
        t(m, n), t(m, k), t(k, n), beta=t.number(2.5), alpha=t.number(-1.5)
    ),
    lambda t: call(t(128), t(128, 128), t(128, 128)),
    lambda t: call(t(5, 7), t(5, 19), t(19, 7), beta=0),  # this ignores the first operand's NaN too
    rule=_adds_a_product(torch.mm),
    tiny_scalars=True,
    **_MATRICES,
)
MATMUL(
    "baddbmm",
    lambda t, b=3, m=5, k=19, n=7: call(t(b, m, n), t(b, m, k), t(b, k, n), beta=t.number(2.5)),
    lambda t: call(t(2, 64, 64), t(2, 64, 64), t(2, 64, 64), beta=0),
    rule=_adds_a_product(torch.bmm),
    tiny_scalars=True,
    **_MATRICES,
)


def _added_batch(t: Draw, b: int = 2, m: int = 5, k: int = 19, n: int = 7) -> Call:
    if b > 2**13:  # torch loops over it on the host, so it strains no kernel's grid
        raise NoSuchCallError
    return call(t(m, n), t(b, m, k), t(b, k, n), beta=t.number(2.5))


MATMUL("addbmm", _added_batch, precision_flag="matmul", leniency=LENIENT)
MATMUL("mv", lambda t, m=5, k=37: call(t(m, k), t(k)), rule=_DOTS, precision_flag="matmul")
MATMUL(
    "addmv",
    lambda t, m=5, k=37: call(t(m), t(m, k), t(k), beta=t.number(2.5)),
    lambda t: call(t(5), t(5, 37), t(37), beta=0),
    rule=_adds_a_product(torch.mv),
    precision_flag="matmul",
    tiny_scalars=True,
)
MATMUL("dot inner vdot", lambda t, k=37: call(t(k), t(k)), rule=_DOTS)
MATMUL("linalg.vecdot", lambda t, m=5, k=37: call(t(m, k), t(m, k)))
MATMUL("kron outer", lambda t, m=5, n=37: call(t(m), t(n)))
MATMUL(
    "addr",
    lambda t, m=5, n=37: call(t(m, n), t(m), t(n)),
    lambda t: call(t(5, 7), t(5), t(7), beta=0),
)
MATMUL("cross linalg.cross linalg_cross", lambda t, n=37: call(t(n, 3), t(n, 3), dim=1))
MATMUL("tensordot", lambda t, m=5, k=19, n=7: call(t(m, k, 2), t(k, 2, n)))
MATMUL("einsum", lambda t, m=5, k=19, n=7: call([t(2, m, k), t(2, n, k)], "bmk,bnk->bmn"))
MATMUL(
    "F.linear linear",
    lambda t, m=5, k=19, n=7: call(t(m, k), t(n, k), t(n)),
    lambda t: call(t(2, 64, 128), t(128, 128)),
    precision_flag="matmul",
)
define("_addmm_activation", precision_flag="matmul")
define(
    "torch._scaled_mm*",
    unchecked="it takes float8 matrices, which the llm suite multiplies",
)
define(
    "sparse.* to_sparse",
    unchecked="its samples are sparse; test_sparse.py has the common operators",
)


def _largest_slice(weight: Tensor) -> int:
    return max(weight.shape[:2]) * math.prod(weight.shape[2:])


def _taps(weight: Tensor) -> float:
    """A transposed convolution may add up the taps of its kernel in the tensor's own dtype."""
    return math.sqrt(math.prod(weight.shape[2:]))


def _bias_last(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    """The formula of a convolution, which libraries round before they add the bias."""
    if bias is None:
        return NotImplemented
    return torch.convolution(x, weight, None, *options) + bias.reshape(-1, *[1] * (x.dim() - 2))


def _backward_terms(args: Args, _: float) -> float:
    return float(max(_largest_slice(args[2]), args[0].numel() / max(args[0].shape[1], 1)))


def _options(a: Arguments) -> list[Any]:
    shape = [a["stride"], a["padding"], a["dilation"], a.get("transposed", False)]
    return [*shape, a.get("output_padding", [0]), a["groups"]]


def _convolution(**a: Any) -> Results:
    return [
        aten.convolution(a.get("input", a.get("self")), a["weight"], a.get("bias"), *_options(a))
    ]


def _convolution_backward(**a: Any) -> Any:
    operands = a["grad_output"], a["input"], a["weight"], [a["grad_output"].shape[1]]
    return aten.convolution_backward(*operands, *_options(a), a["output_mask"])


# Fast algorithms smear a NaN or an infinity over its neighbours.
CONVOLUTION = Family(
    (values.large_mean, values.huge), (values.one_sign,), specials=(), multiplies_matrices=True
)
CONVOLUTION(
    "F.conv1d",
    lambda t, b=2, cin=3, cout=4, n=9: call(t(b, cin, n), t(cout, cin, 3), t(cout), padding=1),
    lambda t: call(t(2, 64, 64), t(64, 64, 3), stride=2, dilation=2),
)
CONVOLUTION(
    "F.conv2d",
    lambda t, b=2, cin=3, cout=4, h=5, w=6: call(
        t(b, cin, h, w), t(cout, cin, 2, 2), t(cout), padding=1
    ),
    lambda t, c=4: call(t(1, c, 3, 3), t(c, 1, 2, 2), groups=c),
    lambda t: call(t(2, 32, 12, 12), t(32, 32, 3, 3), padding=1),
    lambda t: call(t(2, 64, 8, 8), t(64, 64, 1, 1), t(64), stride=2),
)
CONVOLUTION(
    "F.conv3d",
    lambda t, b=2, cin=3, cout=4, d=4, w=2: call(
        t(b, cin, d, 1, w + 1), t(cout, cin, 1, 1, 2), t(cout)
    ),
    lambda t: call(t(1, 16, 5, 5, 5), t(16, 16, 3, 3, 3), padding=1),
)
CONVOLUTION(
    "F.conv_transpose1d",
    lambda t, b=2, cin=3, cout=4, n=9: call(t(b, cin, n), t(cin, cout, 3), t(cout), stride=2),
)
CONVOLUTION(
    "F.conv_transpose2d",
    lambda t, b=2, cin=3, cout=4, w=6: call(t(b, cin, 2, w), t(cin, cout, 2, 2), t(cout)),
    lambda t: call(t(2, 32, 6, 6), t(32, 32, 3, 3), stride=2),
)
CONVOLUTION(
    "F.conv_transpose3d",
    lambda t, cin=3, d=4: call(t(1, cin, d, 2, 2), t(cin, 2, 2, 1, 2)),
)
_CONVOLVES = Rule(Kind.SUM, of_products=True, normwise=True)
_kernel = partial(define, precision_flag="conv")
_kernel(
    "convolution",
    rule=replace(
        _CONVOLVES,
        formula=_bias_last,
        terms=lambda args, _: _largest_slice(args[1]),
        operand_roundings=lambda args: _taps(args[1]) * args[6],
    ),
    batch_axes=lambda a, dims: [(-dims, ("input",))],
)
_kernel(
    "convolution_backward",
    rule=replace(_CONVOLVES, terms=_backward_terms, operand_roundings=lambda args: _taps(args[2])),
)
_kernel("*_convolution convolution_overrideable", reference=_convolution)
_kernel("*_convolution_transpose", reference=partial(_convolution, transposed=True))
_kernel("convolution_backward_overrideable", reference=_convolution_backward)
_kernel("*conv*")


def _distances(**a: Any) -> Results:
    if "self" in a:
        return [torch.pdist(a["self"], a["p"])]
    return [torch.cdist(a["x1"], a["x2"], a["p"], "donot_use_mm_for_euclid_dist")]


DISTANCE = Family(
    (values.large_mean, values.tiny, values.up_to_a_hundred),
    (values.one_sign,),
    specials=NAN,
    multiplies_matrices=True,
)


def _without_swamping(made: Call) -> Call:
    """Added to tiny differences, `eps` ties them, and any of a tie may get a maximum's gradient."""
    is_extreme = math.isinf(made.kwargs.get("p", 2)) and len(made.args) == 2
    return made.with_keywords(eps=0.0) if is_extreme else made


def _two_rows(t: values.Draw, rows: int = 5, n: int = 37) -> Call:
    return call(t(rows, n), t(rows, n))


DISTANCE("F.cosine_similarity", _two_rows)
DISTANCE(
    "F.pairwise_distance",
    _two_rows,
    adjust_backward=_without_swamping,
    unseen_complex_gradient=True,
)
define("F.triplet_margin_loss", unseen_complex_gradient=True)
DISTANCE(
    "cdist", lambda t, m=5, k=19, n=7: call(t(m, k), t(n, k), 2.0, "donot_use_mm_for_euclid_dist")
)
DISTANCE("F.pdist", lambda t, k=19: call(t(5, k)))
# These look for the saved distance among the differences, which float64 would miss.
define("_cdist_backward", reference=lambda **a: gradients_of(_distances, a, ["x1"], [a["grad"]]))
define("_pdist_backward", reference=lambda **a: gradients_of(_distances, a, ["self"], [a["grad"]]))
