"""Traced and scripted programs do what eager mode should, call after call and wherever loaded."""

import io

import torch

from torch_conform import FLOATS, Layout, TestCase, case, level, parametrize, requires, run_tests
from torch_conform.testing.marks import torch_has
from torch_conform.workloads.graph_capture import Captured, script, trace
from torch_conform.workloads.programs import MODULES, PROGRAMS, in_place, perceptron, pointwise

pytestmark = torch_has("jit.trace", "jit.script")

CPU = torch.device("cpu")
DTYPES = (torch.float32, *(case(dtype, level("standard")) for dtype in FLOATS[1:]))


def smoke_only(*chosen):
    return [p if p in chosen else case(p, level("standard")) for p in PROGRAMS]


def reloaded(program, device=None):
    file = io.BytesIO()
    torch.jit.save(program, file)
    file.seek(0)
    return torch.jit.load(file, map_location=device)


@parametrize(capture=[trace, script])
class TestPrograms(TestCase):
    @parametrize(program=PROGRAMS, dtype=DTYPES)
    def test_calls(self, capture, program, dtype):
        Captured(program, dtype, capture).check_calls()

    @parametrize(program=smoke_only(in_place, perceptron), dtype=DTYPES)
    def test_gradients(self, capture, program, dtype):
        Captured(program, dtype, capture).check_calls(gradients=True)

    @parametrize(program=smoke_only(pointwise), dtype=[torch.float32])
    def test_new_shapes_and_layouts_after_warming_up(self, capture, program, dtype):
        captured = Captured(program, dtype, capture)
        captured.check_calls()
        captured.check("more rows", rows=33)
        for layout in (Layout.TRANSPOSED, Layout.STEPPED, Layout.OFFSET):
            captured.check(layout.value, layout=layout)


@parametrize(capture=[trace, script], dtype=[torch.float32])
class TestSaving(TestCase):
    @parametrize(program=smoke_only(perceptron))
    def test_loads_on_the_device_and_on_the_cpu(self, capture, program, dtype):
        captured = Captured(program, dtype, capture)
        captured.callable = reloaded(captured.callable)
        captured.check("loaded where it was saved")
        captured.callable = reloaded(captured.callable, CPU)
        captured.check("loaded on the CPU", device=CPU)
        captured.callable = reloaded(captured.callable, self.device)
        captured.check("loaded on the device again", gradients=True)

    @parametrize(program=MODULES)
    def test_saving_and_moving_keep_every_bit(self, capture, program, dtype):
        module = Captured(program, dtype, capture).callable
        state = {key: value.cpu().clone() for key, value in module.state_dict().items()}
        moved = reloaded(module).to(CPU).to(self.device)
        self.assertEqual(dict(moved.state_dict()), state, exact=True)
        self.assertEqual({p.device.type for p in moved.parameters()}, {self.device.type})

    @level("standard")
    @parametrize(program=MODULES)
    def test_a_module_captured_on_the_cpu_moves_to_the_device(self, capture, program, dtype):
        def on_the_cpu(module, example):
            return capture(module.cpu(), tuple(x.cpu() for x in example)).to(self.device)

        Captured(program, dtype, on_the_cpu).check_calls()

    @requires(cards=2)
    def test_loads_on_another_card(self, capture, dtype):
        captured = Captured(perceptron, dtype, capture)
        captured.callable = reloaded(captured.callable, self.devices[1])
        captured.check("on the second card", device=self.devices[1])


if __name__ == "__main__":
    run_tests()
