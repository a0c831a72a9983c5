"""An optimizer on the device, with each step checked from the device's own previous state."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pytest
import torch
from torch import Tensor

from torch_conform.calls.layouts import Layout
from torch_conform.calls.tensors import describe_tensor
from torch_conform.device.target import current_target
from torch_conform.oracle.compare import assert_equal
from torch_conform.results.text import first_line
from torch_conform.workloads.optimizers.recipes import OptimizerRecipe
from torch_conform.workloads.optimizers.reference import (
    COUNTERS,
    Snapshot,
    assert_stepped,
    expected_after,
    must_move,
)

Gradients = Sequence[Tensor | None]

#: Both are longer than a vector register, and leave a tail.
SHAPES = ((7, 19), (11, 6))
_LAYOUT_REFUSALS = ("same dtype, device, and layout", "check_fast_path_restrictions")
_FORM_OPTIONS = ("params", "foreach", "fused", "capturable")


def parameters(dtype: torch.dtype, shapes: Sequence[Sequence[int]] = SHAPES) -> list[Tensor]:
    """Returns random parameters between -1 and 1.

    A step of 0.1 is then many units in the last place of any dtype.
    """
    return [(torch.rand(tuple(shape)) * 2 - 1).to(dtype) for shape in shapes]


class CheckedOptimizer:
    def __init__(
        self,
        recipe: OptimizerRecipe,
        values: Sequence[Tensor],
        *,
        layout: Layout | None = Layout.CONTIGUOUS,
        groups: Sequence[Mapping[str, Any]] = ({},),
    ) -> None:
        """Builds the optimizer over `values`, which are dealt to `groups` in turn.

        With `layout=None` the values are on the device already.
        """
        self.recipe = recipe
        self.device = current_target().device
        self.gradient_layout = layout or Layout.CONTIGUOUS
        placed = (layout.place(value, self.device) if layout else value for value in values)
        self.parameters = [parameter.requires_grad_() for parameter in placed]
        self.optimizer = recipe.build(
            [{**g, "params": self.parameters[i :: len(groups)]} for i, g in enumerate(groups)]
        )
        #: For each step so far, the gradients.
        self.history: list[Gradients] = []
        #: How many times an element had to move, for the step to pass.
        self.moves_demanded = 0
        self._start = self.snapshots()

    def gradients(self) -> list[Tensor | None]:
        """Returns random gradients, so far from zero that their squares are normal in float16."""
        return [
            ((torch.rand(p.shape) + 0.5) * (torch.randint(2, p.shape) * 2 - 1)).to(p.dtype)
            for p in self.parameters
        ]

    def snapshots(self) -> list[Snapshot]:
        return [
            {
                key: value.detach().cpu().clone()
                for key, value in {"parameter": p, **self.optimizer.state.get(p, {})}.items()
                if value is not None
            }
            for p in self.parameters
        ]

    def run(self, steps: int) -> None:
        __tracebackhide__ = True
        for _ in range(steps):
            self.step(self.gradients())

    def step(self, gradients: Gradients) -> None:
        __tracebackhide__ = True
        self.give(gradients)
        with self.expecting(gradients):
            self.optimizer.step()

    def give(self, gradients: Gradients) -> None:
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            if gradient is None:
                parameter.grad = None
            else:
                parameter.grad = self.gradient_layout.place(gradient, self.device)

    @contextmanager
    def expecting(self, gradients: Gradients) -> Iterator[None]:
        """Checks that the block takes one step with these gradients. None must change nothing."""
        __tracebackhide__ = True
        before = self.snapshots()
        try:
            yield
        except (RuntimeError, AssertionError) as error:
            if self.recipe.form != "single" and "supported devices" in str(error):
                form = f"{self.recipe.form} {self.recipe.kind.__name__}"
                pytest.skip(f"torch offers no {form} for {self.device.type}")
            if self.recipe.form == "fused" and self._refuses_layout(error):
                assert_equal(self._values(), [s["parameter"] for s in before], exact=True)
                pytest.skip(f"torch refuses this layout: {first_line(str(error))}")
            raise
        self.history.append(gradients)
        self._check_step(before, self.snapshots(), gradients)

    def check_whole_run(self) -> None:
        """Compares with a float64 run from the start, which shows drift that no one step does."""
        __tracebackhide__ = True
        for index, (start, end) in enumerate(zip(self._start, self.snapshots(), strict=True)):
            given = [g for gradients in self.history if (g := gradients[index]) is not None]
            expected = expected_after(self.recipe, self._options(index), start, given)
            assert_equal(end, expected, f"after {len(given)} steps, {self._describe(index)}")

    def _values(self) -> list[Tensor]:
        return [parameter.detach() for parameter in self.parameters]

    def _refuses_layout(self, error: Exception) -> bool:
        tensors = [t for p in self.parameters for t in (p, p.grad) if t is not None]
        unusual = not all(tensor.is_contiguous() for tensor in tensors)
        return unusual and any(wording in str(error) for wording in _LAYOUT_REFUSALS)

    def _options(self, index: int) -> dict[str, Any]:
        groups = self.optimizer.param_groups
        group = groups[index % len(groups)]
        options = {key: value for key, value in group.items() if key not in _FORM_OPTIONS}
        return options | {"lr": float(group["lr"])}

    def _describe(self, index: int) -> str:
        return f"parameter {index} ({describe_tensor(self.parameters[index])})"

    def _check_step(
        self, before: list[Snapshot], after: list[Snapshot], gradients: Gradients
    ) -> None:
        __tracebackhide__ = True

        def check(old: Snapshot, new: Snapshot, gradient: Tensor, index: int) -> None:
            __tracebackhide__ = True
            expected = expected_after(self.recipe, self._options(index), old, [gradient])
            assert_stepped(old, new, expected, f"{step}, {self._describe(index)}")
            self.moves_demanded += int(must_move(old["parameter"], expected["parameter"]).sum())

        step = f"step {len(self.history)}"
        given = {index: g for index, g in enumerate(gradients) if g is not None}
        for index in sorted(set(range(len(before))) - given.keys()):
            what = f"{step} should have left alone {self._describe(index)}"
            assert_equal(after[index], before[index], what, exact=True)
        alike = defaultdict(list)
        for index in given:
            group = index % len(self.optimizer.param_groups)
            key = (group, _signature(before[index]), _signature(after[index]))
            alike[key if self.recipe.is_elementwise else index].append(index)
        for batch in alike.values():
            # One reference serves many parameters. It is taken apart only to name the culprit.
            if len(batch) > 1:
                old, new = (_joined([side[i] for i in batch]) for side in (before, after))
                try:
                    check(old, new, torch.cat([given[i].flatten() for i in batch]), batch[0])
                except AssertionError:
                    pass
                else:
                    continue
            for index in batch:
                check(before[index], after[index], given[index], index)


def _signature(snapshot: Snapshot) -> tuple[Any, ...]:
    """Returns a key that is equal for snapshots that can be joined."""
    shape = snapshot["parameter"].shape
    return tuple(
        (key, value.dtype, value.item() if key in COUNTERS else value.shape == shape)
        for key, value in snapshot.items()
    )


def _joined(snapshots: list[Snapshot]) -> Snapshot:
    return {
        key: value if key in COUNTERS else torch.cat([s[key].flatten() for s in snapshots])
        for key, value in snapshots[0].items()
    }
