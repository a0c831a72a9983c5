"""Random numbers are Philox's, bit for bit. Only the normal ones pass through approximations."""

import random

import pytest
from packaging.version import Version
from torch import (
    float32,
    int32,
    int64,
    uint32,
    uint64,
)

from torch_conform import parametrize, run_tests
from torch_conform.device.builds import triton_version
from torch_conform.ops.triton_kernels import ROUNDED
from torch_conform.triton_suite.calls import elementwise, kernel_call
from torch_conform.triton_suite.checks import try_kernels
from torch_conform.triton_suite.plan import (
    MARKS,
    about,
)
from torch_conform.triton_suite.values import (
    LANES,
    sprinkled,
    tile,
    varied,
)

pytestmark = MARKS
SEEDS = (0, 7, 2**31 - 1, -3, 2**32 + 5, 2**63 - 1, -(2**40))


def seeded(function, **facts):
    """With each seed as an argument of the launch, and with a literal seed and fewer rounds."""
    for seed in SEEDS:
        text = f"{function}(seed, x)"
        yield kernel_call(
            text, f"{text} with the seed {seed}", seed=seed, x=varied(int32, 128), **facts
        )
    yield kernel_call(f"{function}(123456789012, x, n_rounds=7)", x=varied(uint32, 4, 16), **facts)


@parametrize(function=about("tl.randint tl.randint4x tl.rand tl.rand4x"))
def test_uniform(function):
    try_kernels(function, seeded(function))


@parametrize(function=about("tl.randn tl.randn4x"))
def test_normal(function):
    try_kernels(function, seeded(function, is_exact=False), ROUNDED)


@parametrize(function=about("tl.randint4x"), dtype=[int64, uint64])
def test_wide_offsets(function, dtype):
    """Their upper half is the counter's second word, so a stream does not repeat after 2^32."""
    if Version(triton_version()).release < (3, 4):
        pytest.skip("this version of Triton draws from Philox 4x64 for them")
    try_kernels(function, [kernel_call("tl.randint4x(seed, x)", seed=11, x=varied(dtype, 128))])


@parametrize(function=about("tl.philox tl.philox_impl"), dtype=[uint32, uint64])
def test_philox(function, dtype):
    words = "seed, a, b, c, d" if function == "tl.philox" else "a, b, c, d, k, m"
    operands = {name: varied(dtype, 64) for name in "abcdkm"} | {"seed": 2**40 + 12345}
    texts = f"{function}({words})", f"{function}({words}, n_rounds=3)"
    try_kernels(function, (kernel_call(text, **operands) for text in texts))


@parametrize(function=about("tl.uint_to_uniform_float"), dtype=[int32, uint32, int64, uint64])
def test_bits_to_uniform(function, dtype):
    """The largest stays below 1."""
    try_kernels(function, elementwise("tl.uint_to_uniform_float(x)", x=dtype))


@parametrize(function=about("tl.pair_uniform_to_normal"), dtype=[float32])
def test_uniform_to_normal(function, dtype):
    """A zero gives a finite number."""
    u, v = (sprinkled(tile(dtype, [LANES], random.random), 0.0) for _ in "uv")
    call = kernel_call("tl.pair_uniform_to_normal(u, v)", u=u, v=v, is_exact=False)
    try_kernels(function, [call], ROUNDED)


if __name__ == "__main__":
    run_tests()
