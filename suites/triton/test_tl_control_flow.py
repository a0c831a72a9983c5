"""Loops, branches, calls and returns, and the statements that check or print."""

import ctypes
import itertools
from functools import partial

import pytest
import torch
from torch import (
    float16,
    int32,
)

from torch_conform import case, parametrize, run_tests, triton_cache
from torch_conform.device.target import current_target
from torch_conform.ops.triton_kernels import TritonKernel, launch
from torch_conform.triton_suite.calls import kernel_call
from torch_conform.triton_suite.checks import KernelScorecard, try_kernels
from torch_conform.triton_suite.plan import (
    COMPILED,
    FULL,
    MARKS,
    about,
    launch_options,
)
from torch_conform.triton_suite.values import (
    between,
    small,
    unwritten,
    varied,
)

pytestmark = MARKS
#: Start, stop and step: no steps, fewer than a pipeline has stages, and more. None is 1, or all
#: multiples of 16, so they share one compiled kernel.
BOUNDS = [(3, 3, 2), (7, 3, 2), (2, 3, 2), (2, 6, 2), (-5, 14, 3), (2, 37, 2)]
BACKWARDS = [(9, 2, -1), (20, -7, -4), (3, 3, -1), (2, 9, -2)]
OPTIONS = {
    "plain": "",
    "num_stages=1": ", num_stages=1",
    "num_stages=4": ", num_stages=4",
    "unrolled": ", loop_unroll_factor=3",
    "flatten": ", flatten=True",
    "disable_licm": ", disable_licm=True",
    "one_accumulator": ", disallow_acc_multi_buffer=True",
    "warp_specialize": case(", warp_specialize=True", FULL),
}
#: The state shows each step's index and the order of the steps.
START = "i = tl.arange(0, 64)\nstate = tl.zeros((64,), tl.int32)"
STEP = "state = state * 3 + tl.load(X + ({index} + 8) * 64 + i)"


def looped(lines, note, **arguments):
    text = "\n".join([START, *lines, "state"])
    return kernel_call(text, note, X=varied(int32, 64, 64), **arguments)


@parametrize(function=about("tl.range"), option=OPTIONS)
def test_bounds_at_run_time(function, option):
    lines = [f"for k in tl.range(start, stop, step{option}):", f"    {STEP.format(index='k')}"]
    calls = [looped(lines, f"range({a}, {b}, {c})", start=a, stop=b, step=c) for a, b, c in BOUNDS]
    lines[0] = f"for k in tl.range(start, stop, -3{option}):"
    calls += [looped(lines, f"range({a}, {b}, -3)", start=a, stop=b) for a, b, _ in BACKWARDS]
    try_kernels(function, calls)


@parametrize(function=about("tl.range tl.static_range"))
def test_literal_bounds(function):
    forms = [
        *(str(bounds)[1:-1] for bounds in (*BOUNDS[:5], *BACKWARDS)),
        "0",
        "1",
        "5",
        "2, 9, step=3",
    ]
    step = f"    {STEP.format(index='k')}"
    try_kernels(
        function, (looped([f"for k in {function}({x}):", step], f"range({x})") for x in forms)
    )


@parametrize(function=about("tl.range"), option=OPTIONS, outer=["6", "count"])
def test_nest(function, option, outer):
    """Code before, in and after an inner loop, either of which may have no steps."""
    inner_bounds = {"fixed": "7, stop", "triangular": "j, stop"}
    calls = []
    for (name, bounds), count, stop in itertools.product(inner_bounds.items(), (3, -2), (3, 7, 10)):
        lines = [
            f"for j in tl.range(0, {outer}{option}):",
            "    state += 1",
            f"    for k in tl.range({bounds}):",
            f"        {STEP.format(index='j + k')}",
            "    state ^= j",
        ]
        calls.append(looped(lines, f"{name}, count={count}, stop={stop}", count=count, stop=stop))
    try_kernels(function, calls)


@parametrize(function=about("tl.range"), option=OPTIONS)
def test_a_nest_with_effects_only(function, option):
    """With nothing carried and nothing between the loops, a compiler may fuse them into one."""
    text = f"""
        for j in tl.range(0, 6{option}):
            for k in tl.range(7, stop):
                found = tl.atomic_add(OUT + j * 16 + k, 1)
    """
    stops = (3, 7, 8, 12)
    calls = (kernel_call(text, f"stop={n}", OUT=small(int32, 6, 16), stop=n) for n in stops)
    try_kernels(function, calls)


@parametrize(function=about("tl.range"))
def test_wide_bounds(function):
    """An index past 32 bits, and a last step that lands just short of the largest int32."""
    text = """
        total = tl.zeros((2,), tl.int64)
        for k in range(start, stop, step):
            total = total * 3 + k
        total
    """
    bounds = [
        (2**40 + 1, 2**40 + 9, 3),
        (-(2**33) - 1, 2**33 + 1, 2**32 + 1),
        (2**31 - 11, 2**31 - 2, 3),
    ]
    calls = (
        kernel_call(text, f"range({a}, {b}, {c})", start=a, stop=b, step=c) for a, b, c in bounds
    )
    try_kernels(function, calls)


#: What a loop does with the tile that it loads, beside multiplying by it.
CONSUMERS = {
    "sum": ("tl.zeros((64,), tl.float32)", "other += tl.sum(a.to(tl.float32), 1)"),
    "max": ("tl.zeros((64,), tl.float32)", "other = tl.maximum(other, tl.max(a, 0))"),
    "add": ("tl.zeros((64, 64), tl.float32)", "other += a"),
    "product": ("tl.zeros((64, 64), tl.float32)", "other += tl.dot(b, a)"),
}
PRODUCTS = [
    "total = tl.dot(a, b, total)",
    "total += tl.dot(tl.trans(a), a)",
    "total += tl.dot(a, tl.trans(a))",
]


@parametrize(
    function=about("tl.dot"),
    consumer=CONSUMERS,
    options=[
        case({}, id="default"),
        case({"num_stages": 2, "num_warps": 8}, COMPILED, id="num_stages=2"),
        case({"num_stages": 5}, COMPILED, FULL, id="num_stages=5"),
    ],
)
def test_a_tile_with_two_consumers(function, consumer, options):
    """A pipeline keeps several steps' tiles in shared memory, and must not refill one too soon."""
    start, use = consumer
    calls = []
    for product, order in itertools.product(PRODUCTS, (1, -1)):
        first, second = (use, product)[::order]
        text = f"""
            rows = tl.arange(0, 64)[:, None]
            total = tl.zeros((64, 64), tl.float32)
            other = {start}
            for k in range(0, 2560, 64):
                a = tl.load(A + (k + rows) * 64 + tl.arange(0, 64)[None, :], k + rows < count, 0)
                {first}
                {second}
            total, other
        """
        operands = {"A": small(float16, 2560, 64), "b": small(float16, 64, 64), "count": 2500}
        calls.append(kernel_call(text, f"{first}; {second}", options=options, **operands))
    try_kernels(function, calls)


#: Each is launched with `n` on both sides of its conditions.
PROGRAMS = {
    "while": """
        count = tl.zeros((), tl.int32)
        while tl.max(x) > n:
            x = x // 2 - 1
            count += 1
        x, count
    """,
    "while_in_for": """
        for k in range(3):
            left = tl.full((), n, tl.int32) + k
            while left > 2:
                x = x * 3 + left
                left -= 2
        x
    """,
    "if_elif_else": """
        if n < 0:
            y = -x
        elif n % 2 == 0:
            y = x * 2
            x += 1
        else:
            y = x + 7
        x, y
    """,
    "if_in_for": """
        y = x
        for k in range(6):
            if k < n and tl.sum(x) % 2 == 0 or k == 5:
                x, y = y + k, x
            else:
                x += 1
        x, y
    """,
    "conditional_expression": "x + 1 if n > 4 else x * n, x if not n > 4 else -x",
    "builtins": "x * min(n, 3) + max(n + 1, 4)",
    "early_return": """
        i = tl.arange(0, 64)
        tl.store(OUT + i, x, i < 16)
        if n > 4:
            return
        tl.store(OUT + i, -x, i >= 48)
    """,
    "return_from_a_function": """
        def choose(a, m):
            if m > 4:
                return a + 1, a
            else:
                return a, a * m
        choose(x, n)
    """,
    "function_that_is_not_inlined": """
        @triton.jit(noinline=True)
        def mix(a, b):
            return a * 31 + b
        x + mix(mix(tl.sum(x), n), n)
    """,
    "carried_pointer": """
        p = X + tl.arange(0, 16)
        total = tl.zeros((16,), tl.int32)
        for k in range(4):
            total = total * 3 + tl.load(p)
            if k < n:
                p += 13
        total, tl.load(p - 1, tl.arange(0, 16) > 0, 0)
    """,
}


@parametrize(function=about("triton.jit"), text=PROGRAMS, options=launch_options(num_warps=[8]))
def test_statements(function, text, options):
    def call(n):
        x = between(-999, 999, int32, 128 if "X" in text else 64)
        operands = {"X" if "X" in text else "x": x, "OUT": unwritten(int32, 64)}
        return kernel_call(text, f"n={n}", n=n, options=options, **operands)

    try_kernels(function, map(call, (-1, 2, 5, 2000 if "max" in text else 6)))


@parametrize(function=about("tl.condition", COMPILED))
def test_condition(function):
    text = PROGRAMS["while"].replace(
        "tl.max(x) > n", "tl.condition(tl.max(x) > n, disable_licm=True)"
    )
    calls = (kernel_call(text, f"n={n}", n=n, x=between(0, 999, int32, 64)) for n in (2, 2000))
    try_kernels(function, calls)


TRUE_CLAIMS = {
    "tl.assume": ["tl.assume(n > 0)\nx // n, (x - n) % 4"],
    "tl.static_assert": ["tl.static_assert(x.dtype == tl.int32, 'the dtype')\nx + n"],
    "tl.device_assert": [
        "tl.device_assert(x >= -3, 'the least')\nx + n",
        "tl.device_assert(x > 0, 'where it is masked', mask=x > 1)\nx + n",
    ],
    "tl.expect_zero": ["y = x.to(tl.float32)\ntl.expect_zero(y, y == 0) + n"],
}


@parametrize(function=about(TRUE_CLAIMS), options=launch_options(debug=[True]))
def test_a_true_claim_changes_nothing(function, options):
    """A false one on the device would end the process."""
    facts = {"x": small(int32, 64), "n": 3, "options": options}
    try_kernels(function, (kernel_call(text, **facts) for text in TRUE_CLAIMS[function]))


@parametrize(function=about("tl.static_assert"))
def test_a_false_static_assertion_stops_the_kernel(function, device):
    kernel = TritonKernel("tl.static_assert(N > 2, 'too few')\ntl.store(OUT, N)", constants=("N",))
    with pytest.raises(Exception, match="too few"):
        launch(*kernel, OUT=torch.zeros(1).to(device), N=2)


PRINTS = {
    "tl.static_print": [("tl.static_print('the size', N * 1000 + 7, sep='=')", "the size=64007")],
    "tl.device_print": [
        ("tl.device_print('the value', x * 1000 + 7)", "64007"),
        ("tl.device_print('the bits', x * 1000 + 7, hex=True)", "fa07"),
    ],
}


@triton_cache()  # a kernel from the cache prints nothing as it compiles
@parametrize(function=about(PRINTS))
def test_printing(function, capfd):
    def has_printed(wanted):
        current_target().synchronize()
        ctypes.CDLL(None).fflush(None)
        printed = capfd.readouterr().out
        return "" if wanted in printed else f"it printed {printed[:80]!r}, without {wanted!r}"

    card = KernelScorecard(function)
    with card.scoring():
        for line, wanted in PRINTS[function]:
            call = kernel_call(
                f"{line}\nx + N", line, x=between(64, 64, int32), constants={"N": 64}
            )
            if expected := card.reference(call):
                card.try_kernel(expected, problem=partial(has_printed, wanted))


if __name__ == "__main__":
    run_tests()
