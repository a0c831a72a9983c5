"""An autotuner whose repeated launches cost the host little."""

from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor
from triton.runtime import Autotuner, driver

from torch_conform.kernels.triton_versions import can_relaunch

# More than any back end is known to specialise a kernel for.
_ALIGNMENT = 256


class RelaunchingAutotuner(Autotuner):  # type: ignore[misc]
    """Sends a launch that is like an earlier one straight to the compiled kernel.

    Looking up the config and the kernel takes longer than a small kernel runs. The kernel's
    constants must be given by name, and be its last parameters.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._launches: dict[Hashable, Callable[..., None]] = {}
        #: The configs that those launches have. A test, or another rank, may choose others.
        self._choices: dict[Hashable, Any] = {}

    def run(self, *args: Any, grid: Any, warmup: bool, **constants: Any) -> Any:
        if warmup or not can_relaunch():
            return super().run(*args, grid=grid, warmup=warmup, **constants)
        like = (driver.active.get_current_device(), *map(_kind, args), *constants.items())
        if self._choices == self.cache and (launch := self._launches.get(like)):
            return launch(*args)
        kernel = super().run(*args, grid=grid, warmup=warmup, **constants)
        if self._choices != self.cache:
            self._choices, self._launches = dict(self.cache), {}
        constants |= self.best_config.kwargs
        last = [constants[name] for name in self.arg_names[len(args) :]]
        on_its_grid = kernel[(*(grid(constants) if callable(grid) else grid), 1, 1)[:3]]
        self._launches[like] = lambda *first: on_its_grid(*first, *last)
        return kernel


def _kind(argument: Any) -> tuple[Any, Any]:
    """All that Triton may compile a kernel for. It must also decide the grid."""
    if isinstance(argument, Tensor):
        return argument.dtype, argument.data_ptr() % _ALIGNMENT
    return type(argument), argument
