"""Tensors can be made on the device."""

import torch

from torch_conform import assert_equal, case, level, parametrize, requires, run_tests
from torch_conform.testing.marks import foundation
from torch_conform.workloads.fillers import EACH_DTYPE, counting

FACTORIES = {
    "zeros": lambda device: torch.zeros(3, 5, device=device),
    "ones": lambda device: torch.ones(3, 5, device=device),
    "full": lambda device: torch.full((3, 5), -2.5, device=device),
    "arange": lambda device: torch.arange(2.0, 17.0, 3.0, device=device),
    "tensor": lambda device: torch.tensor([[1.5, -2.0], [0.0, 4.0]], device=device),
    "scalar": lambda device: torch.tensor(1.5, device=device),
    "ones_like": lambda device: torch.ones_like(counting(3, 5).to(device)),
    "new_full": lambda device: counting(2).to(device).new_full((3, 5), 7.0),
}


@foundation
def test_a_tensor_can_be_allocated(device):
    x = torch.empty(3, 5, device=device)
    assert (x.device.type, x.dtype, x.shape) == (device.type, torch.float32, (3, 5))


@foundation
def test_live_tensors_do_not_overlap(device):
    sent = [counting(size) + 1000 * size for size in (1, 3, 127, 128, 129, 1000)]
    assert_equal([x.to(device, copy=True) for x in sent], sent, exact=True)


@parametrize(dtype=EACH_DTYPE)
def test_every_dtype_and_shape_can_be_allocated(device, dtype):
    for shape in [(), (0,), (3, 0, 2), (1,) * 8, (257, 1031)]:
        x = torch.empty(shape, dtype=dtype, device=device)
        assert (x.device.type, x.dtype, x.shape) == (device.type, dtype, shape)


@parametrize(make=FACTORIES)
def test_factories_give_their_values(device, make):
    x = make(device)
    assert x.device.type == device.type
    assert_equal(x, make("cpu"), exact=True)


@parametrize(size=[1000, case(2**20, level("standard"))])
def test_zeros_are_zero_in_memory_that_was_used_before(device, size):
    for _ in range(3):
        counting(size).to(device, copy=True)
        assert_equal(torch.zeros(size, device=device), torch.zeros(size), exact=True)


def test_the_default_device_applies_to_factories_and_modules(device):
    with device:
        made = [torch.ones(2), torch.tensor([1.0]), torch.nn.Linear(2, 2).weight]
    assert [x.device.type for x in made] == [device.type] * 3
    assert torch.ones(2).is_cpu


@level("standard")
@requires("storage")
def test_strides_and_memory_formats_are_as_asked(device):
    assert torch.empty_strided((3, 4), (1, 5), device=device).stride() == (1, 5)
    x = torch.empty(2, 3, 4, 5, device=device, memory_format=torch.channels_last)
    assert x.stride() == torch.empty_like(x).stride() == (60, 1, 15, 3)


if __name__ == "__main__":
    run_tests()
