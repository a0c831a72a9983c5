"""Atomics lose no update, within a tile or between programs, and return the value they found."""

import functools
import math
import operator

import torch

from torch_conform import TestCase, case, kernels, parametrize, requires, run_tests
from torch_conform.testing.checks import to_device
from torch_conform.workloads.triton_cases import (
    COMPILED,
    STANDARD,
    WARPS,
    skipped_if_triton_lacks,
    standard,
    unwritten,
    whole_numbers,
)

pytestmark = requires("triton")

OPS = {
    "add": operator.add,
    "max": max,
    "min": min,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
UPDATES = [
    ("add", torch.float32),
    *((op, torch.int32) for op in OPS),
    *standard(*((op, torch.int64) for op in OPS)),
    *standard(("max", torch.float32), ("min", torch.float32), ("add", torch.float16)),
    *standard(("add", torch.float64), ("max", torch.float64), ("min", torch.float64)),
    case(("add", torch.bfloat16), COMPILED, STANDARD),
]
PROGRAMS = [7, case(5000, COMPILED, STANDARD)]


class TestAtomics(TestCase):
    def scatter(self, op, bins, indices, values, block, warps=4):
        bins = to_device(bins)
        kernels.language.memory.scatter_atomically[(math.ceil(len(values) / block),)](
            bins, *to_device((indices.int(), values)), len(values), op, block, num_warps=warps
        )
        return bins

    @parametrize(update=UPDATES)
    def test_colliding_updates(self, update):
        op, dtype = update
        # A few values to a bin, so that a lost update changes even an `or` or a maximum.
        scale = 2**33 + 1 if dtype.itemsize == 8 else 1
        bins, values = (whole_numbers(size, dtype=dtype) * scale for size in (100, 300))
        indices = torch.randint(100, (300,))
        expected = [
            functools.reduce(OPS[op], values[indices == index].tolist(), first)
            for index, first in enumerate(bins.tolist())
        ]
        with skipped_if_triton_lacks(f"atomic {op} in {dtype}"):
            actual = self.scatter(op, bins, indices, values, block=128)
        self.assertEqual(actual, torch.tensor(expected, dtype=dtype), exact=True)

    @parametrize(
        dtype=[torch.int32, *standard(torch.float32)],
        size=[200, case(200_003, COMPILED, STANDARD)],
        warps=WARPS,
    )
    def test_a_tile_smaller_than_its_threads_adds_once(self, dtype, size, warps):
        """Several threads hold each element of such a tile, and only one of them may add it."""
        bins, indices = torch.zeros(3, dtype=dtype), torch.randint(3, (size,))
        values = torch.randint(1, 9, (size,)).to(dtype)
        actual = self.scatter("add", bins, indices, values, block=16, warps=warps)
        self.assertEqual(actual, bins.index_add(0, indices, values), exact=True)

    def contend(self, op, programs):
        cell, seen = torch.zeros(1, dtype=torch.int32), unwritten(programs, dtype=torch.int32)
        cell = cell.to(self.device)
        kernels.language.memory.contend[(programs,)](cell, seen, op)
        return cell.item(), seen.tolist()

    @parametrize(programs=PROGRAMS)
    def test_add_gives_each_program_its_own_ticket(self, programs):
        last, seen = self.contend("add", programs)
        self.assertEqual([*sorted(seen), last], list(range(programs + 1)))

    @parametrize(programs=PROGRAMS)
    def test_exchange_passes_each_value_on_once(self, programs):
        last, seen = self.contend("xchg", programs)
        self.assertEqual(sorted([*seen, last]), list(range(programs + 1)))

    @parametrize(programs=PROGRAMS)
    def test_compare_and_swap_has_one_winner(self, programs):
        winner, seen = self.contend("cas", programs)
        self.assertIn(winner, range(1, programs + 1))
        self.assertEqual(seen, [0 if own == winner else winner for own in range(1, programs + 1)])


if __name__ == "__main__":
    run_tests()
