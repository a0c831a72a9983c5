"""Keeps the gradients of products on the formula that a device uses, also under a probe.

Torch divides the product by each operand, unless a dispatch mode is active or, in `prod`, one is 0.
Its other formula rounds differently, and for `cumprod` in torch 2.11 takes quadratic time.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class ByDivision(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        divides = name == "cumprod" or (name == "prod" and args[0].all())
        if not (divides and args[0].requires_grad):
            return func(*args, **kwargs)
        product = func(args[0].detach(), *args[1:], **kwargs)
        dim = args[1] if len(args) > 1 else kwargs.get("dim")
        return _Product.apply(args[0], product, dim, name == "cumprod")  # type: ignore[no-untyped-call]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, product: Tensor, dim: int | None, is_scan: bool) -> Tensor:
        ctx.save_for_backward(x, product)
        ctx.dim, ctx.is_scan = dim, is_scan
        return product.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (x, product), dim = ctx.saved_tensors, ctx.dim
        if ctx.is_scan:
            sums = (gradient * product.conj()).flip(dim).cumsum(dim).flip(dim)
            quotients = sums / x.conj()
            if not x.all():
                quotients = _from_the_first_zero(quotients, x.conj(), gradient, dim)
            return quotients, None, None, None
        if dim is not None and product.dim() < x.dim():
            gradient, product = gradient.unsqueeze(dim), product.unsqueeze(dim)
        return gradient * (product / x).conj(), None, None, None


def _from_the_first_zero(quotients: Tensor, x: Tensor, gradient: Tensor, dim: int) -> Tensor:
    """A scan's first zero gets the products of the other factors, and what follows it nothing."""
    zeros = (x == 0).cumsum(dim)
    is_before, is_first = zeros == 0, (zeros == 1) & (x == 0)
    later = x.masked_fill(is_before | is_first, 1).cumprod(dim) * gradient.masked_fill(is_before, 0)
    of_first = x.masked_fill(~is_before, 1).prod(dim, keepdim=True) * later.sum(dim, keepdim=True)
    return quotients.where(is_before, of_first.where(is_first, 0))
