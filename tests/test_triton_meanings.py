"""The stated meaning of the Triton language, against published values, Python and torch."""

import math
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torch_conform.cases.simpler_kernels import simpler
from torch_conform.ops.tl.element_types import FLOAT32, INT64, TYPES, promoted
from torch_conform.ops.tl.launches import ReferenceLaunch, UndefinedError
from torch_conform.ops.tl.tiles import Tile
from torch_conform.ops.triton_kernels import EXACT, TritonKernel, reference_scope
from torch_conform.triton_suite import values
from torch_conform.triton_suite.calls import elementwise, kernel_call
from torch_conform.triton_suite.drawn_kernels import FAMILIES

QUICK = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def value_of(expression, **names):
    with ReferenceLaunch().running():
        found = eval(expression, reference_scope() | names)
    return [x.values.tolist() for x in found] if isinstance(found, tuple) else found.values.tolist()


@pytest.mark.parametrize(
    ("expression", "right"),
    [
        ("(tl.arange(0, 4) - 2) // 2", [-1, 0, 0, 0]),
        ("(tl.arange(0, 4) - 3) % 2", [-1, 0, -1, 0]),
        ("(tl.arange(0, 128) - 64) // 32", [int((i - 64) / 32) for i in range(128)]),
        ("tl.full((), -8, tl.int8).to(tl.uint8) >> 1", 124),
        ("tl.full((), 100, tl.int8) + 100", -56),
        ("tl.full((), -1, tl.int32) < tl.full((), 1, tl.uint32)", 0),
        ("tl.umulhi(tl.full((), -1, tl.int64), tl.full((), -1, tl.int64))", -2),
        ("tl.full((), 1e6, tl.float32).to(tl.float16, 'rtz')", 65504),
        ("tl.full((), 2**60 + 2**36 + 1, tl.int64).to(tl.float32)", 2.0**60 + 2.0**37),
        ("tl.maximum(tl.full((), float('nan'), tl.float32), 2)", 2),
        ("tl.fma(*[tl.full((), x, tl.float32) for x in (4097, 4097, -4096 * 4098)])", 1),
        ("tl.argmax(tl.arange(0, 8) // 4, 0)", 4),
        ("tl.associative_scan(tl.arange(0, 4), 0, lambda a, b: a, reverse=True)", [3, 3, 3, 3]),
        ("tl.interleave(tl.arange(0, 2), tl.arange(4, 6))", [0, 4, 1, 5]),
        (
            "tl.swizzle2d(tl.arange(0, 4) * 0, tl.arange(0, 4), 4, 4, 2)",
            [[0, 1, 0, 1], [0, 0, 1, 1]],
        ),
        ("libdevice.round(tl.arange(0, 4).to(tl.float32) - 1.5)", [-2, -1, 1, 2]),
    ],
)
def test_right_values(expression, right):
    assert value_of(expression) == right


@pytest.mark.parametrize(
    ("bits", "word", "right"),
    [
        (32, 0, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        (32, -1, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (64, 0, "16554d9eca36314c db20fe9d672d0fdc d7e772cee186176b 7e68b68aec7ba23b"),
    ],
)
def test_philox_gives_the_known_answers_of_random123(bits, word, right):
    words = [Tile(word, TYPES[getattr(torch, f"uint{bits}")])] * 6
    assert value_of("tl.philox_impl(*words)", words=words) == [int(x, 16) for x in right.split()]


@QUICK
@given(st.floats(width=32), st.sampled_from([torch.float16, torch.bfloat16, torch.float8_e5m2]))
def test_rounding_is_torchs(number, dtype):
    theirs = torch.tensor(number).to(dtype).double().numpy()
    assert np.array_equal(TYPES[dtype].holding(number), theirs, equal_nan=True)


@QUICK
@given(st.integers(-(2**63), 2**63 - 1), st.integers(0, 62))
def test_an_integer_is_rounded_once(number, shift):
    theirs = torch.tensor(number >> shift).float().item()
    assert value_of("x.to(t)", x=Tile(number >> shift, INT64), t=FLOAT32) == theirs


@pytest.mark.parametrize(
    "names",
    [
        "int32 uint32 uint32",
        "uint8 int16 int16",
        "int64 float16 float16",
        "bfloat16 float16 float16",
    ],
)
def test_promotion_follows_the_manual(names):
    a, b, right = (TYPES[getattr(torch, name)] for name in names.split())
    assert promoted(a, b) == promoted(b, a) == right


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("i // (i - 2)", "division by zero"),
        ("i << 32", "shift"),
        ("(i * 1e10).to(tl.int32)", "outside the integers"),
        ("tl.load(X + i + 1)", "outside the tensor"),
        ("tl.load(X + i - 1)", "outside the tensor"),
        ("tl.store(X + i // 2, i)", "different values"),
        ("tl.store(X + i, i)\ntl.load(X + 7 - i)", "a race"),
        ("tl.sum(i * 0.1)", "depends on its order"),
        ("tl.exp(i.to(tl.float32))", "approximate"),
        ("a = tl.full((16, 16), 2049.0, tl.float32)\ntl.dot(a, a * 0)", "more digits"),
        ("i.to(tl.float32) * 1e-30 * 1e-10", "subnormal"),
        (
            "tl.full((8,), 2.0**-126, tl.float32) * (1 - 2.0**-24)",
            "subnormal",
        ),  # until it is rounded
    ],
)
def test_what_compilers_may_differ_on_is_undefined(text, why):
    with pytest.raises(UndefinedError, match=why):
        kernel_call(f"i = tl.arange(0, 8)\n{text}", X=values.small(torch.int32, 8))


def test_a_bessel_function_has_all_of_its_digits():
    """Table 9.1 of Abramowitz and Stegun. torch's is wrong from the seventh."""
    with ReferenceLaunch(is_exact=False).running():
        found = reference_scope()["libdevice"].j0(Tile(5.0, TYPES[torch.float64])[None])
    assert found.values.item() == pytest.approx(-0.177596771314338, abs=1e-15)


def test_two_programs_race():
    with pytest.raises(UndefinedError, match="a race"):
        kernel_call("tl.store(X, 1)", grid=(2,), X=values.small(torch.int32))


def test_only_the_undefined_lanes_are_replaced():
    *_, extreme = elementwise("x // y", x=torch.int8, y=torch.int8)
    pairs = set(zip(extreme.kwargs["X"].tolist(), extreme.kwargs["Y"].tolist(), strict=True))
    assert {(-128, -2), (127, -1), (0, 3)} <= pairs
    assert (-128, -1) not in pairs and all(y for _, y in pairs)


def drawn(family, seed):
    random.seed(seed)
    np.random.seed(seed)
    return FAMILIES[family]((torch.float32, torch.float16, torch.int32))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_seed_gives_one_kernel_whose_results_are_all_written(family):
    calls = [drawn(family, seed) for seed in range(4)]
    assert drawn(family, 0).args == calls[0].args
    assert len({call.args[0] for call in calls}) == len(calls)
    for call in calls:
        results = EXACT.reference(*call.args, **call.kwargs)
        assert results and not any(math.isnan(result.sum()) for result in results)


def test_a_kernel_with_a_premise_that_the_reference_cannot_check_keeps_its_expressions():
    call = kernel_call("tl.sort(tl.view(x, 64))", x=values.small(torch.int32, 8, 8))
    bodies = [TritonKernel(*each.args).body for each in simpler(call)]
    assert bodies and all("sort" in body for body in bodies if "view" in body)
