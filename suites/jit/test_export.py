"""Exported programs do what eager mode should."""

import io

import torch

from torch_conform import FLOATS, TestCase, level, parametrize, run_tests
from torch_conform.workloads.graph_capture import Captured, export
from torch_conform.workloads.programs import PROGRAMS, batch_norm, in_place, perceptron, reductions

pytestmark = level("standard")


def exported(model, example):
    return export(model, example).module()


class TestExport(TestCase):
    @parametrize(program=PROGRAMS, dtype=FLOATS)
    def test_calls(self, program, dtype):
        Captured(program, dtype, exported).check_calls()

    @parametrize(program=PROGRAMS, dtype=[torch.float32])
    def test_gradients(self, program, dtype):
        Captured(program, dtype, exported).check("the first call", gradients=True)

    @parametrize(program=[in_place, perceptron, batch_norm], dtype=[torch.float32])
    def test_decomposed_to_core_operators(self, program, dtype):
        def decomposed(model, example):
            return export(model, example).run_decompositions().module()

        Captured(program, dtype, decomposed).check_calls()

    @parametrize(program=[reductions, perceptron], dtype=[torch.float32])
    def test_a_dynamic_dimension(self, program, dtype):
        def dynamic(model, example):
            rows = {0: torch.export.Dim("rows", min=2, max=100)}
            return export(model, example, dynamic_shapes=(rows, rows)).module()

        captured = Captured(program, dtype, dynamic)
        for rows in (2, 33):
            captured.check(f"{rows} rows", rows=rows)

    @parametrize(program=[in_place, batch_norm], dtype=[torch.float32])
    def test_save_and_load(self, program, dtype):
        def reloaded(model, example):
            file = io.BytesIO()
            torch.export.save(export(model, example), file)
            file.seek(0)
            return torch.export.load(file).module()

        Captured(program, dtype, reloaded).check_calls()

    def test_graph(self):
        def program(x, y):
            return (x + y if torch.compiler.is_exporting() else x - y).relu_().t()

        example = tuple(torch.ones(2, 3).to(self.device) for _ in range(2))
        nodes = export(program, example).graph.nodes
        operators = [str(node.target) for node in nodes if node.op == "call_function"]
        self.assertExpectedInline(
            " ".join(operators), """aten.add.Tensor aten.relu_.default aten.t.default"""
        )


if __name__ == "__main__":
    run_tests()
