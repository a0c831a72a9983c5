"""Values reach Python: `item`, `tolist`, conversions and printing."""

import re

import torch

from torch_conform import LAYOUTS, assert_equal, level, parametrize, requires, run_tests
from torch_conform.testing.marks import foundation
from torch_conform.workloads.fillers import EACH_DTYPE, any_bits, counting


def numbers_in(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d+(?:e[+-]\d+)?", text)]


@foundation
def test_item(device):
    assert torch.tensor(-2.5).to(device).item() == -2.5


@parametrize(dtype=EACH_DTYPE)
def test_item_keeps_every_digit_and_its_type(device, dtype):
    for shape in [(), (1,), (1, 1)] * 4:
        sent = any_bits(*shape, dtype=dtype)
        got = sent.to(device).item()
        assert (type(got), got) == (type(sent.item()), sent.item())


def test_item_of_a_view_is_its_own_element(device):
    x = counting(3, 5).to(device)
    assert [x[0, 1].item(), x[2][4].item(), x.t()[1, 2].item()] == [2, 15, 12]


def test_item_follows_each_write(device):
    x = torch.zeros(()).to(device)
    assert [x.add_(1).item() for _ in range(4)] == [1, 2, 3, 4]


@parametrize(layout=LAYOUTS)
def test_tolist(device, layout):
    assert layout.place(counting(2, 3, 4), device).tolist() == counting(2, 3, 4).tolist()


@requires(torch.int64)
def test_a_tensor_serves_as_a_python_number(device):
    half, two, zero = (torch.tensor(value).to(device) for value in (-2.5, 2, 0.0))
    assert (float(half), int(half), bool(half), bool(zero)) == (-2.5, -2, True, False)
    assert "abc"[two] == "c"


def test_a_scalar_takes_a_format(device):
    assert f"{torch.tensor(-2.5).to(device):.3f}" == "-2.500"


def test_numpy_can_force_a_copy(device):
    assert_equal(counting(2, 3).to(device).numpy(force=True).tolist(), counting(2, 3).tolist())


def test_printing_shows_the_values(device):
    x = (counting(2, 3) - 3.25).to(device)
    assert numbers_in(repr(x)) == [-2.25, -1.25, -0.25, 0.75, 1.75, 2.75]
    assert numbers_in(str(x[1, 1])) == [1.75]


@level("standard")
def test_printing_a_long_tensor_shows_both_ends(device):
    x = (counting(2000) / 4 + 100.25).to(device)
    assert numbers_in(repr(x)) == [100.5, 100.75, 101, 599.75, 600, 600.25]


@requires("own_memory")
def test_printing_names_the_device(device):
    assert device.type in repr(counting(3).to(device))


if __name__ == "__main__":
    run_tests()
