"""Attention, through the kernel that the device chooses and through each that it offers."""

import pytest
import torch
from torch import bfloat16, float16, float32

from torch_conform import FLOATS, case, level, parametrize, requires, run_tests
from torch_conform.calls import Placement
from torch_conform.device.attention_kernels import KERNELS
from torch_conform.execute.eager import Eager
from torch_conform.operators import checks, plan
from torch_conform.operators.choices import try_choices, usual_call
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.llm.attention import FLEX, SDPA
from torch_conform.workloads.attention_dropout import check_dropout

pytest_generate_tests = plan.generate_for_programs


@pytest.mark.timeout(900)  # cuDNN compiles a kernel for each shape
@plan.for_each_program(SDPA, FLOATS, backward=FLOATS)
def test_attention(request, planned, device):
    """Lengths, heads, masks, head sizes, scores, layouts and scales, alone and together."""
    source = plan.source_of(request, planned)
    is_crossed = source.dtype is bfloat16 and not source.backward
    is_paired = source.thorough or not (source.dtype is float16 and source.backward)
    try_choices(Scorecard(source, Eager(device)), crossed=is_crossed, together=is_paired)


@plan.for_each_program(SDPA, (float32, bfloat16), backward=(bfloat16,))
def test_unaligned_attention(request, planned, device):
    """A kernel declines the operands that it cannot read, or reads them right."""
    source = plan.source_of(request, planned)
    check = checks.placed(Placement.STEPPED, Placement.PADDED, Placement.OFFSET)
    Scorecard(source, Eager(device))(
        check, [usual_call(source, mask="additive"), usual_call(source)]
    )


@pytest.mark.timeout(900)
@plan.for_each_program([FLEX], (bfloat16,), backward=(bfloat16,))
def test_flex_attention(request, planned, device):
    """Scores that a function changes, under masks that leave out whole blocks."""
    torch.compiler.reset()
    try_choices(Scorecard(plan.source_of(request, planned), Eager(device)))


@level("standard")
@parametrize(
    kernel={"default": None, **{name: case(KERNELS[name], requires(name)) for name in KERNELS}},
    dtype=[float32, bfloat16, case(float16, level("full"))],
)
def test_dropout(kernel, dtype, device):
    """The mask is fair, and the result and the gradients are those of that one mask."""
    check_dropout(kernel, dtype, device)


if __name__ == "__main__":
    run_tests()
