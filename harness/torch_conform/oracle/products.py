"""Keeps the gradients of products on the formula that a device uses, also under a probe.

Torch divides the product by each operand, unless one is 0 or a dispatch mode is active. Its other
formula rounds differently, and for `cumprod` in torch 2.11 takes quadratic time.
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
        if name not in ("prod", "cumprod") or not (args[0].requires_grad and args[0].all()):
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
            return sums / x.conj(), None, None, None
        if dim is not None and product.dim() < x.dim():
            gradient, product = gradient.unsqueeze(dim), product.unsqueeze(dim)
        return gradient * (product / x).conj(), None, None, None
