"""Compiled programs do what eager mode should."""

import torch

from torch_conform import FLOATS, TestCase, case, level, parametrize, requires, run_tests
from torch_conform.device.target import current_target
from torch_conform.workloads.graph_capture import Captured, Compiler
from torch_conform.workloads.programs import PROGRAMS, in_place, pointwise, reductions

pytestmark = level("standard")

# Generating code takes seconds for each program, so most of these wait for the full level.
STANDARD = {(pointwise, torch.bfloat16), (in_place, torch.float32), (reductions, torch.float32)}
RUNS = [
    (program, dtype) if (program, dtype) in STANDARD else case((program, dtype), level("full"))
    for program in PROGRAMS
    for dtype in FLOATS
]


class TestCapture(TestCase):
    """Dynamo and AOTAutograd, with the device's own eager operators."""

    @parametrize(program=PROGRAMS, dtype=[torch.float32])
    def test_calls_and_gradients(self, program, dtype):
        compiler = Compiler("aot_eager")
        Captured(program, dtype, compiler).check_calls(gradients=True)
        self.assertEqual(compiler.graph_count, 1, "graphs compiled")

    @parametrize(dtype=[torch.float32])
    def test_one_dynamic_graph_serves_new_shapes(self, dtype):
        compiler = Compiler("aot_eager", dynamic=True)
        captured = Captured(reductions, dtype, compiler)
        for rows in (10, 3, 33):
            captured.check(f"{rows} rows", rows=rows)
        self.assertEqual(compiler.graph_count, 1, "graphs compiled")

    def test_graph(self):
        def program(x):
            return torch.relu(x + 1 if torch.compiler.is_compiling() else x - 1)

        def keep(graph, inputs):
            graphs.append(graph)
            return graph

        graphs = []
        compiler, x = Compiler(keep), torch.tensor([-3.0, 2.0]).to(self.device)
        self.assertEqual(compiler(program, (x,))(x), [0, 3])
        self.assertEqual(program(x), [0, 1])
        nodes = graphs[0].graph.nodes
        operators = [node.target.__name__ for node in nodes if node.op == "call_function"]
        self.assertExpectedInline(" ".join(operators), """add relu""")


@requires("compile")
class TestBackend(TestCase):
    """The back end that the adapter names, such as Inductor."""

    @parametrize(run=RUNS)
    def test_calls_and_gradients(self, run):
        compiler = Compiler(current_target().adapter.compile_backend)
        Captured(*run, compiler).check_calls(gradients=True)
        self.assertEqual(compiler.graph_count, 1, "graphs compiled")

    @level("full")
    @parametrize(program=PROGRAMS, dtype=[torch.float32])
    def test_inference_with_dynamic_shapes(self, program, dtype):
        compiler = Compiler(current_target().adapter.compile_backend, dynamic=True)
        captured = Captured(program, dtype, compiler)
        for rows in (10, 33):
            captured.check(f"{rows} rows", rows=rows)
        self.assertTrue(compiler.graph_count, "nothing was compiled")


if __name__ == "__main__":
    run_tests()
