"""What `torch.jit.trace` records."""

import torch

from torch_conform import TestCase, run_tests
from torch_conform.testing.marks import torch_has
from torch_conform.workloads.graph_capture import trace

pytestmark = torch_has("jit.trace")


def add_one_while_tracing(x):
    return x + 1 if torch.jit.is_tracing() else x - 1


class TestTrace(TestCase):
    def setUp(self):
        self.x = torch.tensor([1.0, 2.0, 3.0]).to(self.device)

    def test_is_tracing(self):
        self.assertEqual(add_one_while_tracing(self.x), [0, 1, 2], "before tracing")
        traced = trace(add_one_while_tracing, (self.x,))
        self.assertFalse(torch.jit.is_tracing())
        self.assertEqual(traced(self.x * 10), [11, 21, 31], "the recorded branch")
        self.assertEqual(add_one_while_tracing(self.x), [0, 1, 2], "after tracing")

    def test_tracing_ends_when_the_function_raises(self):
        def fails(x):
            raise KeyError(torch.jit.is_tracing())

        with self.assertRaisesRegex(KeyError, "True"):
            trace(fails, (self.x,))
        self.assertEqual(add_one_while_tracing(self.x), [0, 1, 2])

    def test_a_branch_on_data_is_frozen_with_a_warning(self):
        with self.assertWarns(torch.jit.TracerWarning):
            traced = trace(lambda x: x * 2 if x.sum() > 0 else x * 3, (self.x,))
        self.assertEqual(traced(-self.x), [-2, -4, -6])

    def test_a_captured_tensor_is_a_constant(self):
        offset = self.x * 10
        self.assertEqual(trace(lambda x: x + offset, (self.x,))(-self.x), [9, 18, 27])

    def test_a_returned_view_still_aliases_its_base(self):
        traced = trace(lambda x: x[1:], (self.x,))
        traced(self.x).zero_()
        self.assertEqual(self.x, [1, 0, 0])

    def test_graph(self):
        def program(x):
            return add_one_while_tracing(x).relu_().view(1, -1).t()

        graph = trace(program, (self.x,)).graph
        operators = [node.kind() for node in graph.nodes() if node.kind().startswith("aten::")]
        self.assertExpectedInline(
            " ".join(operators), """aten::add aten::relu_ aten::view aten::t"""
        )


if __name__ == "__main__":
    run_tests()
