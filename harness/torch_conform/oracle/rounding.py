"""How much error one rounding, and one sum, may legitimately have. See docs/accuracy.md."""

import math

import torch


def unit_roundoff(dtype: torch.dtype) -> float:
    """The largest relative error of rounding to nearest: half of a unit in the last place."""
    return torch.finfo(dtype).eps / 2


def underflow(dtype: torch.dtype) -> float:
    """The absolute error of rounding near zero. Only float16 and narrower must keep subnormals."""
    info = torch.finfo(dtype)
    keeps_subnormals = info.smallest_normal > torch.finfo(torch.float32).smallest_normal
    return info.smallest_normal * (unit_roundoff(dtype) if keeps_subnormals else 1)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """Sums and library functions of 16-bit floats work in float32."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def summation_error(
    total: torch.Tensor,
    magnitude: torch.Tensor,
    squares: torch.Tensor,
    terms: torch.Tensor,
    chain: int | None,
) -> torch.Tensor:
    """A bound on a sum's error, in unit roundoffs, from Σx, Σ|x|, Σx² and the number of terms.

    With `chain=None` it holds for every order of addition. Otherwise the program is known to add at
    most `chain` terms one after another and to combine such runs pairwise, on unordered data.
    """
    additions = (terms - 1).clamp(min=0)
    if chain is not None:
        additions = torch.minimum(additions, chain + terms.clamp(min=1).log2())
    largest_partial = (magnitude + total.abs()) / 2
    worst_case = additions * largest_partial
    # Independent rounding errors grow as a square root. These are eight standard deviations.
    if chain is None:
        likely = (2 * additions.sqrt() + 2) * largest_partial
    else:
        likely = 3.4 * (additions * (squares / 2 + total.square() / 3)).sqrt()
    # Equal terms all round the same way, so nothing cancels.
    spread = (terms * squares - total.square()).clamp(min=0).sqrt()
    all_equal = spread <= math.ldexp(1, -10) * total.abs()
    return torch.where(all_equal, worst_case, torch.minimum(likely, worst_case))
