"""Reductions over N, H and W for each channel, batch norm among them: Triton, eager and compiled.

A float64 reference for 100 million elements would take minutes. So each channel of a large input
is a copy of one of a few, drawn at random, and every element is compared with that one's reference.
"""

import math
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from torch_conform import (
    TestCase,
    assert_equal,
    case,
    kernels,
    level,
    parametrize,
    randn,
    reference,
    requires,
    run_tests,
)
from torch_conform.kernels.grid import formulas
from torch_conform.kernels.grid.forms import compiled, device_grid, one_barrier, one_launch
from torch_conform.kernels.grid.plan import Tiling
from torch_conform.testing.checks import to_device

DISTINCT_CHANNELS = 24


@dataclass
class Row:
    """Subclasses make inputs, and give the reference `formula` and the forms that are tested."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    channel_dim = 3

    def inputs(self):
        """The inputs on the device, and a function that checks the results."""
        dim, channels = self.channel_dim, self.shape[self.channel_dim]
        distinct = DISTINCT_CHANNELS if math.prod(self.shape) > 2**20 else channels
        few = self.make((*self.shape[:dim], distinct, *self.shape[dim + 1 :]))
        copied = torch.randperm(channels) % distinct

        def check(results, chain=None):
            __tracebackhide__ = True
            chain = chain or math.prod(self.shape) // channels  # any order of summation
            expected = tree_leaves(
                reference(self.formula, *few, precision=torch.float, chain=chain)
            )
            for i, (got, wanted) in enumerate(zip(tree_leaves(results), expected, strict=True)):
                if wanted.value.dim() == 1:
                    assert_equal(got, wanted[copied], f"result[{i}]")
                    continue
                assert got.shape == self.shape, f"result[{i}] has the wrong shape"
                for n, sample in enumerate(got.detach().cpu()):
                    spread = wanted[n][(*[slice(None)] * (dim - 1), copied)]
                    assert_equal(sample, spread, f"result[{i}][{n}]")

        return to_device([self.lay_out(x, copied) for x in few]), check

    def lay_out(self, x, copied):
        return x.index_select(self.channel_dim if x.dim() == 4 else 0, copied)

    def activations(self, shape, std=1.0):
        """Each channel has a mean and a spread of its own."""
        each = [size if dim == self.channel_dim else 1 for dim, size in enumerate(shape)]
        return ((randn(*shape) * (0.5 + torch.rand(each)) + randn(*each)) * std).to(self.dtype)


@dataclass
class BatchNorm(Row):
    layout: torch.memory_format = torch.contiguous_format
    channel_dim = 1

    def lay_out(self, x, copied):
        x = super().lay_out(x, copied)
        return x.contiguous(memory_format=self.layout) if x.dim() == 4 else x

    def normalize(self, x):
        variance, mean = torch.var_mean(x.float(), (0, 2, 3), correction=0, keepdim=True)
        invstd = (variance + 1e-5).rsqrt()
        return (x.float() - mean) * invstd, mean.flatten(), variance.flatten(), invstd.flatten()


class Forward(BatchNorm):
    def make(self, shape):
        return [self.activations(shape), *randn(3, shape[1]), 0.5 + torch.rand(shape[1])]

    def formula(self, x, weight, bias, running_mean, running_var):
        normal, mean, variance, _ = self.normalize(x)
        count = x.numel() // mean.numel()
        y = (normal * weight[:, None, None] + bias[:, None, None]).to(self.dtype)
        unbiased = variance * count / (count - 1)
        return y, 0.9 * running_mean + 0.1 * mean, 0.9 * running_var + 0.1 * unbiased

    def in_torch(self, wrap, x, weight, bias, *running):
        return wrap(F.batch_norm)(x, *running, weight, bias, True), *running

    def in_triton(self, grid, x, weight, bias, *running):
        return kernels.batch_norm.forward(grid, x, weight, bias, *running)[0], *running


class Backward(BatchNorm):
    def make(self, shape):
        x = self.activations(shape)
        _, mean, _, invstd = self.normalize(x)
        # Were dy independent of x, Σdy·(x - mean) would hardly show in dx.
        return [self.activations(shape) + x / 2, x, *randn(2, shape[1]), mean, invstd]

    def formula(self, dy, x, weight, *_):
        normal, mean, _, invstd = self.normalize(x)
        dweight, dbias = (term.sum((0, 2, 3), keepdim=True) for term in (dy * normal, dy.float()))
        count = x.numel() // mean.numel()
        dx = (dy - dbias / count - normal * (dweight / count)) * (invstd * weight)[:, None, None]
        return dx.to(self.dtype), dweight.flatten(), dbias.flatten()

    def in_torch(self, wrap, dy, x, weight, bias, *_):
        leaves = [leaf.requires_grad_() for leaf in (x, weight, bias)]
        y = wrap(F.batch_norm)(x, None, None, weight, bias, True)
        return torch.autograd.grad(y, leaves, dy)

    def in_triton(self, grid, dy, x, weight, bias, mean, invstd):
        return kernels.batch_norm.backward(grid, dy, x, weight, mean, invstd)


class ChannelsLast(Row):
    fusion = "gradient_sums"
    tiling = Tiling(kept=32, reduced=256, warps=8, stages=3)

    def make(self, shape):
        return [self.activations(shape), self.activations(shape), randn(shape[3])]

    def formula(self, *inputs):
        return getattr(formulas, self.fusion)((0, 1, 2), *inputs)

    def in_torch(self, wrap, *inputs):
        return wrap(self.formula)(*inputs)

    def in_triton(self, grid, *inputs):
        fusions = kernels.grid.fusions.Fusions(grid, (0, 1, 2), self.tiling)
        return getattr(fusions, self.fusion)(*inputs)


class Persistent(ChannelsLast):
    fusion = "plus_gradient_sums"


class WelfordSweep(ChannelsLast):
    fusion = "centred_plus_m2"
    tiling = Tiling(kept=64, reduced=64, warps=8, stages=3)

    def make(self, shape):
        # So small that M2 is near 1, and does not drown x - mean.
        return [self.activations(shape, std=math.prod(shape[:3]) ** -0.5)]


HALF, LAST = torch.float16, torch.channels_last
SMALL = {
    "batch_norm_forward_small": Forward((12, 2, 14, 14), HALF),
    "batch_norm_backward_small": Backward((12, 2, 14, 14)),
}
MEDIUM = {
    "batch_norm_forward": Forward((48, 5, 14, 14), HALF),
    "batch_norm_forward_ragged": Forward((17, 3, 13, 11)),
    "batch_norm_forward_channels_last": Forward((5, 72, 7, 7), HALF, LAST),
    "batch_norm_backward": Backward((48, 5, 14, 14)),
    "batch_norm_backward_ragged": Backward((17, 3, 13, 11)),
    "batch_norm_backward_channels_last": Backward((5, 72, 7, 7), layout=LAST),
    "channels_last_plain": ChannelsLast((64, 14, 14, 32), HALF),
    "channels_last_persistent": Persistent((64, 14, 14, 32), HALF),
    "welford_sweep": WelfordSweep((8, 7, 7, 96)),
}
LARGE = {
    "batch_norm_forward_256x2048x14x14": Forward((256, 2048, 14, 14), HALF),
    "batch_norm_backward_64x1024x14x14": Backward((64, 1024, 14, 14)),
    **{
        f"welford_sweep_{n}x{side}x{side}x{channels}": WelfordSweep((n, side, side, channels))
        for n, side, channels in product((128, 256), (7, 14), (512, 1024, 2048))
    },
}


def rows(small="standard", large=()):
    for table, at, needs in ((SMALL, small, ()), (MEDIUM, "standard", ()), (LARGE, "full", large)):
        for name, row in table.items():
            yield case(row, level(at), requires(row.dtype, *needs), id=name)


class TestValues(TestCase):
    @requires("triton", "triton_tuples")
    @parametrize(row=rows(small="smoke", large=["triton_compiler"]))
    def test_triton(self, row):
        inputs, check = row.inputs()
        with device_grid() as grid:
            results = row.in_triton(grid, *inputs)
        check(results, grid.chain)

    @parametrize(row=rows(small="smoke"))
    def test_eager(self, row):
        inputs, check = row.inputs()
        check(row.in_torch(lambda function: function, *inputs))

    @requires("compile")
    @parametrize(row=rows(small="full"))  # each graph costs seconds, and these add little
    def test_compiled(self, row):
        inputs, check = row.inputs()
        check(row.in_torch(compiled, *inputs))

    @level("standard")
    @requires("triton", "triton_tuples")
    def test_batch_norm_saves_its_statistics_for_the_backward(self):
        row = MEDIUM["batch_norm_forward_ragged"]
        x, *parameters = row.make(row.shape)
        with device_grid() as grid:
            _, *saved = kernels.batch_norm.forward(grid, *to_device([x, *parameters]))
        _, mean, _, invstd = reference(row.normalize, x, chain=grid.chain)
        self.assertEqual(saved, [mean, invstd])


@requires("triton", "triton_tuples", "triton_compiler")
class TestStructure(TestCase):
    @parametrize(row=[row for row in rows() if row.id in MEDIUM or "batch_norm" in row.id])
    def test_is_one_launch(self, row):
        inputs, _ = row.inputs()
        with device_grid(together=True) as grid, one_launch():
            row.in_triton(grid, *inputs)

    @level("standard")
    def test_the_two_sums_of_the_backward_share_a_barrier(self):
        row = Backward((48, 1, 14, 14))
        inputs, _ = row.inputs()
        with device_grid(together=True) as grid, one_barrier(grid):
            row.in_triton(grid, *inputs)


if __name__ == "__main__":
    run_tests()
