"""Makes a recipe from one example call, by finding which of its sizes can vary, and how."""

import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, is_inexact
from torch_conform.calls.values import ANY, Domain, Draw, NoSuchCallError

_MOST_TIED = 3
# A smaller number among the arguments is more likely a dimension than the size that it equals.
_LEAST_NAMED_SIZE = 5
_FEWEST_FOR_A_SIGN = 16


@dataclass(frozen=True)
class _Dimension:
    """Sizes that vary together. At `n`, each is `n / usual` times what it is in the example."""

    sizes: tuple[int, ...]
    usual: int

    def at(self, n: int) -> dict[int, int]:
        return {size: size // self.usual * n for size in self.sizes}


class ExampleRecipe:
    """A recipe whose calls are like the example. Sizes that are equal there stay equal."""

    def __init__(self, example: Call, reference: Callable[..., Any], names: list[str]) -> None:
        """`names` are those of the example's operands."""
        self._example, self._reference = example, reference
        dtypes = [tensor.dtype for tensor in example.tensors]
        self._dtype = next(filter(is_inexact, dtypes), dtypes[0])
        labels: dict[int, str] = {}
        for name, tensor in zip(names, example.tensors, strict=True):
            for dim, size in enumerate(tensor.shape):
                labels.setdefault(size, f"{name}_dim{dim}")
        found = self._find([size for size in labels if size > 1])
        self._dimensions = {labels[each.sizes[0]]: each for each in found}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        sizes = (inspect.Parameter(k, kind, default=x.usual) for k, x in self._dimensions.items())
        self.__signature__ = inspect.Signature([inspect.Parameter("t", kind), *sizes])

    def __call__(self, t: Draw, **sizes: int) -> Call:
        new = {k: v for name, n in sizes.items() for k, v in self._dimensions[name].at(n).items()}
        return self._resized(t, new)

    def as_given(self, dtype: torch.dtype, backward: bool) -> list[Call]:
        """The example itself, in this dtype."""
        tensors = (
            x.detach().to(self._dtype_of(x, dtype)).requires_grad_(backward and x.requires_grad)
            for x in self._example.tensors
        )
        return [self._example.with_tensors(tensors)]

    def _dtype_of(self, given: Tensor, dtype: torch.dtype) -> torch.dtype:
        return dtype if given.dtype is self._dtype else given.dtype

    def _find(self, sizes: list[int]) -> list[_Dimension]:
        """Each size alone if the reference allows it, else with others; in the finest steps."""
        found: list[_Dimension] = []
        for count in range(1, _MOST_TIED + 1):
            for group in itertools.combinations(sizes, count):
                if all(size not in each.sizes for each in found for size in group):
                    whole = math.gcd(*group)
                    steps = (_Dimension(group, n) for n in range(whole, 0, -1) if whole % n == 0)
                    found += itertools.islice(filter(self._can_vary, steps), 1)
        return found

    def _can_vary(self, dimension: _Dimension) -> bool:
        try:
            for more in (1, 2):
                call = self._resized(Draw(self._dtype), dimension.at(dimension.usual + more))
                self._reference(*call.args, **call.kwargs)
        except Exception:
            return False
        return True

    def _resized(self, t: Draw, sizes: Mapping[int, int]) -> Call:
        def resized(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return self._operand(t, leaf, sizes)
            is_size = type(leaf) is int and leaf >= _LEAST_NAMED_SIZE
            return sizes.get(leaf, leaf) if is_size else leaf

        return self._example.mapped(resized)

    def _operand(self, t: Draw, given: Tensor, sizes: Mapping[int, int]) -> Tensor:
        shape = [sizes.get(size, size) for size in given.shape]
        if given.dtype is not self._dtype and not is_inexact(given):
            return _like_these_integers(given, shape, sizes)
        is_positive = not given.is_complex() and bool((given > 0).all())
        domain = Domain(0) if is_positive and given.numel() >= _FEWEST_FOR_A_SIGN else ANY
        dtype, wants_gradient = self._dtype_of(given, t.dtype), t.backward and given.requires_grad
        return Draw(dtype, wants_gradient, t.style, t.landmark, free=t.free)(*shape, domain=domain)


def _like_these_integers(given: Tensor, shape: list[int], sizes: Mapping[int, int]) -> Tensor:
    """They may be indices, so they stay below each size that they are below in the example."""
    if not given.numel():
        return given.new_zeros(shape)
    picked = given.clone()
    if list(given.shape) != shape:
        picked = given.flatten()[torch.randint(given.numel(), shape)]
    above = [new for old, new in sizes.items() if new < old and old > given.max()]
    if not above or given.dtype is torch.bool:
        return picked
    if 0 in above and picked.numel():
        raise NoSuchCallError("nothing can index an empty dimension")
    return picked.clamp(max=min(above) - 1)
