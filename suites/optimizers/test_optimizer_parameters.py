"""Optimizers cope with every size and layout of parameter, and with missing gradients."""

import pytest
import torch

from torch_conform import FLOATS, Layout, TestCase, case, level, parametrize, run_tests
from torch_conform.workloads.optimizers.checked import CheckedOptimizer, parameters
from torch_conform.workloads.optimizers.recipes import ELEMENTWISE, FUSED, OPTIMIZERS

# Vector registers, warps, blocks, and the chunk of a multi-tensor launch.
WIDTHS = (4, 8, 16, 32, 64, 128, 512, 2048)
SIZES = (1, 2, *(width + more for width in WIDTHS for more in (-1, 0, 1)))
CHUNK = 65_536

LAYOUTS = (Layout.TRANSPOSED, Layout.STEPPED, Layout.OFFSET)

# No device is to blame for this, so it is in no device's list of known failures.
NO_BUFFER = pytest.mark.xfail(
    reason="fused SGD makes momentum buffers only if no parameter has one yet",
    raises=TypeError,
    strict=False,
)


class TestSizes(TestCase):
    @level("standard")
    @parametrize(recipe=ELEMENTWISE, dtype=FLOATS)
    def test_around_vector_widths(self, recipe, dtype):
        CheckedOptimizer(recipe, parameters(dtype, [(), *((size,) for size in SIZES)])).run(steps=2)

    @level("standard")
    @parametrize(recipe=[r for r in ELEMENTWISE if r.form != "single"], dtype=[torch.float32])
    def test_more_than_one_launch_holds(self, recipe, dtype):
        CheckedOptimizer(recipe, parameters(dtype, [(3,)] * 150 + [(CHUNK + 1,), (5,)])).run(
            steps=2
        )

    @level("full")
    @parametrize(recipe=ELEMENTWISE, dtype=FLOATS)
    def test_around_chunk_sizes(self, recipe, dtype):
        sizes = (CHUNK - 1, CHUNK, CHUNK + 1, 5 * CHUNK + 3)
        CheckedOptimizer(recipe, parameters(dtype, [(size,) for size in sizes])).run(steps=2)

    @parametrize(recipe=[r if r in FUSED else case(r, level("standard")) for r in ELEMENTWISE])
    @parametrize(dtype=[torch.float32])
    def test_empty_parameters_stop_nothing(self, recipe, dtype):
        CheckedOptimizer(recipe, parameters(dtype, [(0,), (67,), (3, 0), (5,), (0,)])).run(steps=2)
        CheckedOptimizer(recipe, parameters(dtype, [(0,)])).run(steps=1)


@level("standard")
class TestLayouts(TestCase):
    @parametrize(recipe=OPTIMIZERS, dtype=FLOATS[:2], layout=LAYOUTS)
    def test_layout(self, recipe, dtype, layout):
        CheckedOptimizer(recipe, parameters(dtype, [(7, 19)]), layout=layout).run(steps=2)

    @parametrize(recipe=ELEMENTWISE, dtype=[torch.float32])
    def test_channels_last(self, recipe, dtype):
        CheckedOptimizer(
            recipe, parameters(dtype, [(4, 3, 2, 5)]), layout=Layout.CHANNELS_LAST
        ).run(steps=2)

    @parametrize(recipe=OPTIMIZERS, dtype=[torch.float32])
    def test_only_the_gradient_is_transposed(self, recipe, dtype):
        checked = CheckedOptimizer(recipe, parameters(dtype, [(7, 19)]))
        checked.gradient_layout = Layout.TRANSPOSED
        checked.run(steps=2)

    @parametrize(recipe=ELEMENTWISE, dtype=FLOATS[:2])
    def test_neighbours_in_one_buffer_are_left_alone(self, recipe, dtype):
        sizes = [3, 67, 9, 33, 64]
        (buffer,) = parameters(dtype, [(sum(sizes),)])
        slices = [part.detach() for part in buffer.to(self.device).split(sizes)]
        checked = CheckedOptimizer(recipe, slices, layout=None)
        checked.step([g if index % 2 else None for index, g in enumerate(checked.gradients())])

    @parametrize(recipe=OPTIMIZERS)
    @parametrize(dtypes=[FLOATS])
    def test_dtypes_may_be_mixed(self, recipe, dtypes):
        values = [value for dtype in dtypes for value in parameters(dtype, [(7, 19)])]
        CheckedOptimizer(recipe, values).run(steps=2)


class TestMissingGradients(TestCase):
    @parametrize(recipe=[r if r in FUSED else case(r, level("standard")) for r in OPTIMIZERS])
    @parametrize(dtype=[torch.float32])
    def test_a_parameter_without_one_waits(self, recipe, dtype):
        checked = CheckedOptimizer(recipe, parameters(dtype, [(7, 19)] * 3))
        for present in ({0, 1}, {1}, set(), {0, 1}):
            checked.step([g if i in present else None for i, g in enumerate(checked.gradients())])

    @level("standard")
    @parametrize(recipe=[case(r, NO_BUFFER) if r.name == "sgd-fused" else r for r in OPTIMIZERS])
    @parametrize(dtype=[torch.float32])
    def test_a_parameter_may_get_its_first_one_late(self, recipe, dtype):
        checked = CheckedOptimizer(recipe, parameters(dtype))
        checked.step([checked.gradients()[0], None])
        checked.run(steps=2)


if __name__ == "__main__":
    run_tests()
