"""Every cast between two dtypes, which has one right answer."""

import pytest
import torch

from torch_conform import assert_equal, case, level, parametrize, run_tests
from torch_conform.calls import CPU, Placement, identical, is_inexact, values
from torch_conform.calls.values import EVERY_DTYPE
from torch_conform.execute.memory import place

pytestmark = [pytest.mark.conform_op("to"), pytest.mark.conform_op("copy_")]

SOURCES = [case(d, level("smoke" if d is torch.float32 else "standard")) for d in EVERY_DTYPE]
TARGETS = [case(d, level("smoke" if d.itemsize == 2 else "standard")) for d in EVERY_DTYPE]
ROW = (67,)


def hard_values(source, target):
    """A matrix of `source` values, each of whose casts to `target` C++ defines."""
    if source is torch.bool:
        return values.Draw(source)(5, *ROW)
    if is_inexact(source):
        styles = [values.halfway, values.halves, values.every_magnitude, values.up_to_a_hundred]
        rows = [style(ROW, source) for style in styles]
        specials = [*values.special_values(source.to_real()), 65504, 65519, 65520, 1e-7, 3e38]
        rows += [torch.tensor(specials * 5, dtype=torch.float64)[: ROW[0]]]
        # Some casts from float64 go through float32, so they get values that it holds.
        wide = torch.stack(rows)
        wide = wide.float() if target in (torch.float16, torch.bfloat16) else wide
        drawn = (torch.complex(wide, wide.flip(1)) if source.is_complex else wide).to(source)
        if is_inexact(target) or target is torch.bool:
            return drawn
        real = drawn.real.double()
        fits = (real >= torch.iinfo(target).min) & (real < torch.iinfo(target).max)
        return torch.where(fits, drawn, 1.5)
    width = torch.iinfo(source).max.bit_length()
    # Likewise for integers.
    reach = 23 if target in (torch.float16, torch.bfloat16) else width - 1
    widths = [min(bits, reach, width - 1) for bits in (3, 8, 11, 24, 32, 53, 62)]
    return torch.stack([values.past(bits)(ROW, source) for bits in widths]).to(source)


def check_cast(source, dtype, device):
    """By `.to()`, and by `copy_` within the device, onto it and off it, dense and not."""
    __tracebackhide__ = True
    wanted = source.to(dtype)
    plain = Placement.AS_GIVEN
    for placement in (plain, Placement.OFFSET, Placement.TRANSPOSED, Placement.STEPPED):
        cast = place(source, placement, device).tensor.to(dtype)
        assert_equal(cast, wanted, f"to(), {placement.value}", exact=True)
        for start, end in dict.fromkeys([(device, device), (CPU, device), (device, CPU)]):
            for read, written in [(placement, Placement.GUARDED), (plain, placement)]:
                target = place(torch.ones_like(wanted), written, end)
                target.tensor.copy_(place(source, read, start).tensor)
                what = f"copy_ from {start} ({read.value}) to {end} ({written.value})"
                if not identical(target.read(), wanted):
                    assert_equal(target.read(), wanted, what, exact=True)
                assert_equal(target.stray_writes(), 0, f"{what}, elements changed outside it")


@pytest.mark.filterwarnings("ignore:Casting complex values to real")
@parametrize(target=TARGETS)
@parametrize(source=SOURCES)
def test_cast(source, target, device):
    """Ties round to even, floats are truncated to integers, and wide integers keep their digits."""
    check_cast(hard_values(source, target), target, device)


if __name__ == "__main__":
    run_tests()
