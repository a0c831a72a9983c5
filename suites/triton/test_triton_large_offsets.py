"""Offsets that a 32-bit index cannot hold. The inputs are zero but for their last elements."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from torch_conform import TestCase, kernels, parametrize, randn, reference, requires, run_tests
from torch_conform.kernels.layer_norm.configs import RowConfig, TileConfig
from torch_conform.testing.checks import to_device
from torch_conform.workloads.triton_cases import COMPILED, FULL, whole_numbers

pytestmark = [requires("triton", "float16"), COMPILED, FULL]

WIDTH = 256
HEIGHT = 2**31 // WIDTH + 40


class TestLargeOffsets(TestCase):
    def ending_with(self, tail, length=HEIGHT):
        x = torch.zeros(length, *tail.shape[1:], dtype=tail.dtype, device=self.device)
        x[-len(tail) :] = tail.to(self.device)
        return x

    @requires(memory_gb=10)
    @parametrize(size={"past_2^31": 2**31 + 1001, "past_2^32": 2**32 + 1001})
    def test_copy(self, size):
        tail = whole_numbers(2000, dtype=torch.int8, limit=99)
        source = self.ending_with(tail, size)
        target = torch.full_like(source, 127)
        kernels.language.memory.copy[(math.ceil(size / 4096),)](source, target, size, 4096)
        self.assertEqual(target[-2000:], tail, "the end")
        self.assertEqual(target[:2000], torch.zeros_like(tail), "the start")

    @requires(memory_gb=6)
    def test_row_stats(self):
        tail = randn(80, WIDTH, dtype=torch.float16)
        mean, variance = kernels.row_stats.mean_and_variance(self.ending_with(tail))
        expected = reference(
            lambda x: (x.mean(1), x.var(1, correction=0)), tail, precision=torch.float32
        )
        self.assertEqual((mean[-80:], variance[-80:]), expected)

    @requires(memory_gb=6)
    def test_strided_sum(self):
        tail = whole_numbers(80, WIDTH, dtype=torch.float16)
        total = kernels.strided_sum.sum_over_rows(self.ending_with(tail))
        self.assertEqual(total, tail.sum(0), exact=True)

    @requires(memory_gb=14)
    def test_layer_norm(self):
        def last_rows(layer_norm, x, weight, bias):
            y = layer_norm(x.requires_grad_(), weight, bias.requires_grad_())
            dx, db = torch.autograd.grad(y, (x, bias), x.detach())
            return {"y": y[-80:].half(), "dx": dx[-80:].half(), "db": db.half()}

        tail, (weight, bias) = whole_numbers(80, WIDTH).half(), randn(2, WIDTH).half()
        ours = partial(
            kernels.layer_norm.function.layer_norm, rows=RowConfig(4, 4), tile=TileConfig(32, 32)
        )
        actual = last_rows(ours, self.ending_with(tail), *to_device((weight, bias)))
        formula = partial(last_rows, lambda x, *affine: F.layer_norm(x, [WIDTH], *affine))
        self.assertEqual(actual, reference(formula, tail, weight, bias, precision=torch.float32))

    @requires(memory_gb=26)
    def test_fused_adam(self):
        """The first step moves each weight by lr against its gradient's sign."""
        size, tail = 2**31 + 1001, whole_numbers(2000, dtype=torch.float16)
        compute = self.ending_with(tail, size)
        compute.grad = self.ending_with(tail, size)
        master, averaged = torch.zeros_like(compute), torch.zeros_like(compute)
        kernels.adam_swa.optimizer.FusedAdamSWA([master], [compute], [averaged], 0.9, lr=0.5).step()
        for name, weights in {"master": master, "compute": compute, "averaged": averaged}.items():
            self.assertEqual(weights[-2000:], -0.5 * tail.sign(), name)


if __name__ == "__main__":
    run_tests()
