"""What `torch.export` and `make_fx` record: the promises of tracing, on every version of torch."""

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from torch_conform import FLOATS, TestCase, case, level, parametrize, run_tests
from torch_conform.workloads.graph_capture import Captured, fx_trace
from torch_conform.workloads.programs import MODULES, PROGRAMS, in_place

DTYPES = (torch.float32, *(case(dtype, level("standard")) for dtype in FLOATS[1:]))
FUNCTIONS = [
    program if program is in_place else case(program, level("standard"))
    for program in PROGRAMS
    if program not in MODULES
]


class OfOneTensor(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def export(function, x):
    return torch.export.export(OfOneTensor(function), (x,), strict=False).module()


def make_fx(function, x):
    return fx_trace(function, (x,))


def add_one_while_tracing(x):
    return x + 1 if get_proxy_mode() else x - 1


@parametrize(trace=[export, make_fx])
class TestTracing(TestCase):
    def setUp(self):
        self.x = torch.tensor([1.0, 2.0, 3.0]).to(self.device)

    def test_is_tracing(self, trace):
        self.assertEqual(add_one_while_tracing(self.x), [0, 1, 2], "before tracing")
        traced = trace(add_one_while_tracing, self.x)
        self.assertEqual(traced(self.x * 10), [11, 21, 31], "the recorded branch")
        self.assertEqual(add_one_while_tracing(self.x), [0, 1, 2], "after tracing")

    def test_tracing_ends_when_the_function_raises(self, trace):
        def fails(x):
            raise KeyError(get_proxy_mode() is not None)

        with self.assertRaisesRegex(KeyError, "True"):
            trace(fails, self.x)
        self.assertEqual(add_one_while_tracing(self.x), [0, 1, 2])

    def test_a_branch_on_data_is_refused(self, trace):
        with self.assertRaisesRegex(Exception, "data.dependent"):
            trace(lambda x: x * 2 if x.sum() > 0 else x * 3, self.x)

    def test_a_captured_tensor_is_a_constant(self, trace):
        offset = self.x * 10
        self.assertEqual(trace(lambda x: x + offset, self.x)(-self.x), [9, 18, 27])

    def test_a_new_tensor_is_made_on_the_device(self, trace):
        traced = trace(lambda x: x + torch.arange(3, device=x.device), self.x)
        self.assertEqual(traced(-self.x), [-1, -1, -1])

    def test_a_returned_view_still_aliases_its_base(self, trace):
        trace(lambda x: x[1:], self.x)(self.x).zero_()
        self.assertEqual(self.x, [1, 0, 0])

    def test_graph(self, trace):
        graph = trace(lambda x: add_one_while_tracing(x).relu_().view(1, -1).t(), self.x).graph
        names = [str(node.target) for node in graph.nodes if node.op == "call_function"]
        self.assertExpectedInline(
            " ".join(names),
            """aten.add.Tensor aten.relu_.default aten.view.default aten.t.default""",
        )


class TestMakeFx(TestCase):
    """`test_export.py` has the same for `torch.export`."""

    @parametrize(program=FUNCTIONS, dtype=DTYPES)
    def test_calls_and_gradients(self, program, dtype):
        Captured(program, dtype, fx_trace).check_calls(gradients=True)


if __name__ == "__main__":
    run_tests()
