"""What `assert_equal` accepts and says, and what the layouts promise."""

import math

import pytest
import torch

from torch_conform import LAYOUTS, Layout, assert_equal, reference
from torch_conform.oracle.compare import difference
from torch_conform.results import facts

X = torch.tensor([1.0, -2.0, 3.0])
SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, 0.0])
TRIPLED = reference(lambda x: x * 3, X)
NEXT_TO_X = X.nextafter(X * 2)

AGREE = {
    "a reference": (X * 3, TRIPLED),
    "a reference first": (TRIPLED, X * 3),
    "part of a reference": ((X * 3)[1:], TRIPLED[1:]),
    "one unit in the last place": (NEXT_TO_X, X),
    "the true value": (torch.tensor(0.1).bfloat16(), 0.1),
    "a number": (torch.tensor(0.1), 0.1),
    "a list": (X, [1, -2, 3]),
    "a list first": ([1, -2, 3], X),
    "special values": (SPECIAL, SPECIAL.clone()),
    "special values of a reference": (SPECIAL * 3, reference(lambda x: x * 3, SPECIAL)),
    "overflow": (X.half() * 30_000, reference(lambda x: x * 30_000, X.half())),
    "Python's NaN": ([math.nan], [float("nan")]),
    "containers": ({"a": [X, 1], "b": None}, {"b": None, "a": (X, 1)}),
    "empty": (torch.empty(0, 3), torch.empty(0, 3)),
    "complex": ((X * 1j).conj(), X * -1j),
    "sparse": (X.to_sparse(), X.to_sparse()),
    "sparse for a list": (X.to_sparse(), [1, -2, 3]),
    "float8": (X.to(torch.float8_e4m3fn), X.to(torch.float8_e4m3fn)),
    "bool": (X > 0, [True, False, True]),
}
DISAGREE = {
    "dtype": (X.half() * 3, TRIPLED, "the dtype is torch.float16, expected torch.float32"),
    "demoted float64": (X, X.double(), "the dtype is torch.float32, expected torch.float64"),
    "wider dtype": (X.double(), X, "the dtype is torch.float64, expected torch.float32"),
    "integer dtype": (X.int(), X.long(), "the dtype is torch.int32, expected torch.int64"),
    "shape": (X[None] * 3, TRIPLED, "the shape is [1, 3], expected [3]"),
    "sparse": (X.to_sparse(), X, "the layout is torch.sparse_coo, expected torch.strided"),
    "dense": (X, X.to_sparse(), "the layout is torch.strided, expected torch.sparse_coo"),
    "sparse for a reference": ((X * 3).to_sparse(), TRIPLED, "the layout is torch.sparse_coo"),
    "another sparse layout": (X[None].to_sparse_csr(), X[None].to_sparse(), "torch.sparse_csr"),
    "no broadcast": (torch.ones(3), 1.0, "the shape is [3], expected []"),
    "NaN for a number": (X * math.nan, TRIPLED, "got nan, expected 3"),
    "a number for NaN": (SPECIAL.nan_to_num(), SPECIAL, "3 of 4 elements are wrong"),
    "infinity for a number": (X * math.inf, TRIPLED, "got inf, expected 3"),
    "the other infinity": (-SPECIAL, SPECIAL, "got -inf, expected inf"),
    "small values": (X * 1e-20, X * 2e-20, "3 of 3 elements are wrong"),
    "large integers": (torch.tensor(2**60), torch.tensor(2**60 + 1), f"expected {2**60 + 1}"),
    "a fraction for an integer": (torch.tensor(1), 1.5, "got int64[], expected 1.5"),
    "imaginary part": (X * 1j, X * -1j, "3 of 3 elements are wrong"),
    "None": (None, TRIPLED, "got None, expected a tensor of shape [3]"),
    "length": ([X], [X, X], "there are 1 items, expected 2"),
    "keys": ({"a": X}, {"b": X}, "the keys are ['a'], expected ['b']"),
    "nested": ({"a": [X, 2]}, {"a": [X, 3]}, "['a'][1]: got 2, expected 3"),
}


@pytest.mark.parametrize("name", AGREE)
def test_these_agree(name):
    assert difference(*AGREE[name]) is None


@pytest.mark.parametrize("name", DISAGREE)
def test_these_disagree_and_say_why(name):
    actual, expected, message = DISAGREE[name]
    assert message in difference(actual, expected)


def test_exact_allows_no_last_place_but_rounds_a_literal():
    assert difference(NEXT_TO_X, X, exact=True)
    assert difference(torch.tensor(0.1), 0.1, exact=True) is None


def test_a_failure_names_the_worst_element_and_the_inputs():
    x = torch.ones(2, 3).t()
    actual = x * 4
    actual[1, 0], actual[2, 1] = 4.5, 5.0
    with pytest.raises(AssertionError) as caught:
        assert_equal(actual, reference(lambda x: x * 4, x), "scaled")
    assert str(caught.value).splitlines() == [
        "scaled: 2 of 6 elements are wrong; worst at [2, 1]: got 5, expected 4, "
        "4.19e+06 times the bound of 2.38e-07",
        "result: float32[3, 2] strides (1, 3) on cpu",
        "inputs: float32[3, 2] strides (1, 3)",
    ]


def test_a_pass_without_a_bound_is_labelled():
    facts.take()
    assert_equal(X, reference(lambda x: 1 / (x * 0.1 - x / 10 + 1e-12), X))
    assert "ill-conditioned" in facts.take()["labels"][0]


@pytest.mark.parametrize(
    ("layout", "strides", "offset"),
    [
        (Layout.CONTIGUOUS, (60, 20, 5, 1), 0),
        (Layout.TRANSPOSED, (1, 2, 6, 24), 0),
        (Layout.STEPPED, (120, 40, 10, 2), 0),
        (Layout.OFFSET, (60, 20, 5, 1), 1),
        (Layout.CHANNELS_LAST, (60, 1, 15, 3), 0),
    ],
)
def test_a_layout_has_the_promised_strides(layout, strides, offset):
    placed = layout.place(torch.zeros(2, 3, 4, 5), torch.device("cpu"))
    assert (placed.stride(), placed.storage_offset()) == (strides, offset)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0), (1, 3), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_makes_a_leaf_with_the_same_values(layout, shape):
    values = torch.arange(float(math.prod(shape))).view(shape).requires_grad_()
    placed = layout.place(values, torch.device("cpu"))
    assert torch.equal(placed, values)
    assert placed.is_leaf and placed.requires_grad
    assert placed.untyped_storage() is not values.untyped_storage()


@pytest.mark.parametrize("layout", [Layout.STEPPED, Layout.OFFSET])
def test_reading_a_gap_gives_nan(layout):
    placed = layout.place(torch.ones(4), torch.device("cpu"))
    assert placed.as_strided([4], [1], 0).sum().isnan()
