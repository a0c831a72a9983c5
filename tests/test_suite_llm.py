"""The parts that the llm suite judges by: float8's values, pairs of choices, narrow sums."""

import itertools
import shlex
import sys
from dataclasses import replace

import pytest
import torch
from project import COMMAND

from torch_conform import NarrowAccumulator
from torch_conform.calls import CPU, call
from torch_conform.calls.float8 import FORMATS, decoded
from torch_conform.cases.combinations import covering
from torch_conform.cases.source import CallSource
from torch_conform.execute.eager import Eager
from torch_conform.operators.choices import try_choices
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.low_precision import narrow_sum_error
from torch_conform.ops.op_db import operators
from torch_conform.ops.spec import Choices

E4M3 = torch.float8_e4m3fn


@pytest.mark.parametrize(
    ("dtype", "largest", "smallest"),
    [
        (E4M3, 448, 2**-9),
        (torch.float8_e5m2, 57344, 2**-16),
        (torch.float8_e4m3fnuz, 240, 2**-10),
        (torch.float8_e5m2fnuz, 57344, 2**-17),
    ],
    ids=str,
)
def test_a_format_has_its_published_range(dtype, largest, smallest):
    values = FORMATS[dtype].values
    positive = values[values.isfinite() & (values > 0)]
    assert (positive.max(), positive.min()) == (largest, smallest)


def test_ties_go_to_the_even_code():
    rounded = FORMATS[E4M3].nearest(torch.tensor([1.0625, 1.1875, 1.0626, 464, 465, -(2.0**-10)]))
    assert rounded.tolist() == [1, 1.25, 1.125, 448, float("inf"), 0]


@pytest.mark.parametrize("seed", range(5))
def test_every_pair_of_choices_is_covered_by_few_calls(seed):
    table = {name: range(size) for name, size in zip("abcde", (5, 4, 3, 3, 2), strict=True)}
    found = list(covering(table, ("c", "d", "e"), seed))
    for names in (*itertools.combinations(table, 2), "cde"):
        seen = {tuple(each[name] for name in names) for each in found}
        assert seen == set(itertools.product(*(table[name] for name in names)))
    assert len(found) < 40


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(("thorough", "paired"), [(False, {1, 2}), (True, {1, 2, 3})])
def test_the_full_level_pairs_the_rarer_values_but_not_the_largest(thorough, paired):
    made = set()

    def recipe(t, rows, n):
        made.add((rows, n))
        return call(t(rows, n))

    table = {"rows": (1, 2), "n": (1, 2)}
    choices = Choices(recipe, table, alone={"n": (3, 4)}, largest={"n": (4,)})
    op = replace(operators()["neg"], choices=choices)
    try_choices(Scorecard(CallSource(op, torch.float32, thorough=thorough), Eager(CPU)))
    assert {n for rows, n in made if rows == 2} == paired
    assert {n for rows, n in made if rows == 1} == {1, 2, 3, 4}


def summed_with_few_bits(left, right, bits):
    """As a tensor core adds: 32 products at a time, all cut short at the largest one's exponent."""
    total = torch.zeros(len(left), right.shape[1], dtype=torch.float64)
    for block in (left[:, :, None] * right).split(32, 1):
        terms = torch.cat([block, total[:, None]], 1)
        step = 2.0 ** (terms.abs().amax(1, keepdim=True).log2().floor() - bits)
        total = ((terms / step).trunc() * step).sum(1)
    return total


@pytest.mark.parametrize("make", [torch.randn, torch.rand], ids=["both_signs", "one_sign"])
def test_a_declared_accumulator_admits_its_own_sums_and_no_narrower_ones(make):
    torch.manual_seed(0)
    left, right, one = make(16, 1024).to(E4M3), make(1024, 16).to(E4M3), torch.tensor(1.0)
    made = call(left, right, one, one, use_fast_accum=True)
    bound = narrow_sum_error(made, NarrowAccumulator(13, 128, ""))
    left, right = decoded(left), decoded(right)
    errors = {bits: (summed_with_few_bits(left, right, bits) - left @ right) for bits in (13, 7)}
    assert (errors[13].abs() <= bound).all()
    assert (errors[7].abs() > bound).any()


DROPOUT = """
import torch, torch.nn.functional as F, torch_conform.sim.install
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_conform import check_operators

operands = [torch.randn(2, 2, 70, 8).to("sim").requires_grad_() for _ in range(3)]
with check_operators("sim", strict=True), sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
    result = F.scaled_dot_product_attention(*operands, dropout_p=0.3, is_causal=True)
    result.sum().backward()
"""


@pytest.mark.parametrize(
    "fault", ["", "attention_dropout_backward_other_mask"], ids=["healthy", "faulty"]
)
def test_check_operators_judges_attention_with_dropout(project, fault):
    variables = {"TORCH_CONFORM_SIM_FAULTS": fault}
    ran = project.write(model=DROPOUT).execute(sys.executable, "model.py", variables=variables)
    assert (ran.code, "attention_backward.default is wrong" in ran.output) == (bool(fault),) * 2


def test_a_wrong_program_gets_a_script_that_needs_only_torch(project):
    fault = {"TORCH_CONFORM_SIM_FAULTS": "scaled_mm_scales_its_bias"}
    run = project.run(
        "llm", "-k", "product and llm.scaled_mm-bfloat16]", device="sim", variables=fault
    )
    ((test_id, test),) = run.tests.items()
    assert test["reason"].startswith("bias=")
    repro = shlex.join([*COMMAND, "repro", str(run.folder), test_id])
    assert project.execute("bash", "-c", f"{repro} > script.py").code == 0
    script = (project.folder / "script.py").read_text()
    assert "torch._scaled_mm" in script
    assert "torch_conform" not in script.replace("import torch_conform.sim.install", "")
    codes = [
        project.execute(sys.executable, "script.py", variables=each).code for each in (fault, {})
    ]
    assert codes == [1, 0]
