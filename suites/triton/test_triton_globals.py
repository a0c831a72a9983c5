"""A kernel may read a plain Python global only while the flag is on."""

import torch

from torch_conform import TestCase, kernels, parametrize, requires, run_tests, triton_globals
from torch_conform.workloads.triton_cases import COMPILED, STANDARD, unwritten

pytestmark = requires("triton")


def value_from(kernel):
    target = unwritten(1, dtype=torch.int32)
    kernel[(1,)](target)
    return target.item()


class TestGlobals(TestCase):
    def assert_plain_global_is_refused(self):
        with self.assertRaisesRegex(Exception, "Cannot access global variable PLAIN_GLOBAL"):
            value_from(kernels.language.memory.read_plain_global)

    @triton_globals()
    def test_a_plain_global_is_read_with_the_flag_on(self):
        self.assertEqual(value_from(kernels.language.memory.read_plain_global), 3)

    @COMPILED
    @triton_globals(False)
    def test_a_plain_global_is_refused_with_the_flag_off(self):
        self.assert_plain_global_is_refused()

    @STANDARD
    @COMPILED
    @triton_globals(False)
    def test_what_was_compiled_under_the_flag_does_not_outlive_it(self):
        with triton_globals():
            self.assertEqual(value_from(kernels.language.memory.read_plain_global), 3)
        self.assert_plain_global_is_refused()

    @STANDARD
    @parametrize(allowed=[True, False])
    def test_a_constexpr_global_is_read_either_way(self, allowed):
        with triton_globals(allowed):
            self.assertEqual(value_from(kernels.language.memory.read_constexpr_global), 5)


if __name__ == "__main__":
    run_tests()
