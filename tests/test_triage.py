"""How failures are grouped, and what each group is called."""

import pytest
from runs import outcome_of, result, saved_run

from torch_conform.report.triage import causes_of
from torch_conform.results.signature import has_signature, signature_of

TARGET, OPERAND = "the target is not contiguous", "an operand is not contiguous"


@pytest.fixture
def causes(tmp_path):
    return lambda *results: list(
        map(str, causes_of(outcome_of(saved_run(tmp_path, results)).verdicts))
    )


def test_the_trigger_is_what_the_failures_share_and_the_passes_lack(causes):
    facts = {"traits": [OPERAND, TARGET], "harmless_traits": [OPERAND]}
    dtypes = ("float32", "float16", "bfloat16")
    assert causes(
        *(result(f"layouts[addcdiv-{dtype}]", "fail", **facts) for dtype in dtypes),
        result("layouts[addcdiv-complex64]"),
        result("out_layouts[addcdiv-float32]", "fail", traits=[TARGET]),
    ) == [f"addcdiv: wrong only when {TARGET}, in every float dtype tried, 4 tests"]


def test_without_a_trigger_a_cause_names_its_test_and_claims_no_more(causes):
    assert causes(result("nest[tl.range-int32]", "fail", traits=[])) == [
        "tl.range: wrong in test_nest, in int32, 1 test"
    ]


def test_two_faults_of_one_operator_are_two_causes_and_a_crash_goes_by_its_test(causes):
    assert causes(
        result("empty[mm-float32-backward]", "crash", "killed by SIGSEGV"),
        result("layouts[mm-float16]", "fail", traits=[OPERAND]),
        result("out_layouts[mm-float16]", "fail", traits=[TARGET, OPERAND]),
    ) == [
        f"mm: wrong only when {OPERAND}, in float16, 2 tests",
        "mm: crashes only when an operand is empty, in the backward pass, in float32, 1 test",
    ]


def test_an_operator_that_is_always_wrong_is_one_cause(causes):
    kinds = ("samples", "layouts", "tails", "offsets", "precision")
    (cause,) = causes(*(result(f"{kind}[cos-float32]", "fail", traits=[kind]) for kind in kinds))
    assert cause.startswith("cos: wrong even when the inputs are ordinary")


def test_a_dtype_in_which_a_plain_sample_fails_needs_no_trigger(causes):
    assert causes(
        result("samples[vdot-complex64]", "fail", traits=[]),
        result("layouts[vdot-complex64]", "fail", traits=[OPERAND]),
        result("layouts[vdot-complex64-backward]", "fail", traits=[OPERAND]),
        result("empty[vdot-complex64]", "crash", "killed by SIGSEGV"),
        result("samples[dot-complex64]", "fail", traits=[]),
        result("offsets[dot-float32]", "fail"),
    ) == [
        "vdot: wrong even when the inputs are ordinary, in complex64, 3 tests",
        "dot: wrong even when the inputs are ordinary, in complex64, 1 test",
        "dot: wrong only when a tensor starts at an offset, in float32, 1 test",
        "vdot: crashes only when an operand is empty, in complex64, 1 test",
    ]


def test_the_callers_of_a_faulty_kernel_join_its_cause(causes):
    facts = {"traits": [OPERAND]}
    assert causes(
        result("layouts[linalg.vecdot-float32]", "fail", kernels=["mul", "sum"], **facts),
        result("layouts[sum-float32]", "fail", kernels=["sum"], **facts),
        result("layouts[cos-float32]", "fail", kernels=["cos"], **facts),
        result("test_models.py::test_mlp", "fail", "the first wrong operator is aten.sum.default"),
    ) == [
        f"sum: wrong only when {OPERAND}, in float32 (also through linalg.vecdot), 3 tests",
        f"cos: wrong only when {OPERAND}, in float32, 1 test",
    ]


def test_a_fault_in_one_dtype_explains_only_the_callers_that_use_it(causes):
    def failure(name, kernels, dtypes):
        reached = {"aten::sum": f"WRONG dense {dtypes}"}
        return result(f"samples[{name}]", "fail", kernels=kernels, traits=[], reached=reached)

    wrong = "wrong even when the inputs are ordinary"
    assert causes(
        failure("sum-int32", ["sum"], "int32"),
        failure("count_nonzero-float64", ["ne", "sum"], "float64 int32"),
        failure("linalg.vecdot-float64", ["mul", "sum"], "float64"),
    ) == [
        f"sum: {wrong}, in int32 (also through count_nonzero), 2 tests",
        f"linalg.vecdot: {wrong}, in float64, 1 test",
    ]


def test_missing_operators_are_ranked_by_the_tests_that_they_block(causes):
    def lacking(test, kernel):
        return result(test, "unsupported", f"NotImplementedError: Could not run '{kernel}' with")

    assert causes(
        lacking("samples[erf-float32]", "aten::erf"),
        lacking("samples[mvlgamma-float32]", "aten::lgamma.out"),
        lacking("test_a.py::test_b", "aten::lgamma"),
    ) == ["aten::lgamma: missing, 2 tests", "aten::erf: missing, 1 test"]


def test_one_error_in_many_operators_is_one_cause(causes):
    assert causes(
        *(
            result(f"samples[{op}-float32]", "fail", f"RuntimeError: no memory at 0x{number}f")
            for number, op in enumerate(("add", "mul", "cos", "sin"))
        )
    ) == ["suites/operators/test_operators.py::test_samples: RuntimeError: no memory at *, 4 tests"]


def test_other_tests_are_told_apart_by_their_parameters(causes):
    (cause,) = causes(
        *(
            result(f"test_a.py::test_step[{form}-{size}]", "fail" if form == "fused" else "pass")
            for form in ("fused", "single")
            for size in (1, 2)
        )
    )
    assert cause.endswith("elements are wrong, only with fused, 2 tests")


@pytest.mark.parametrize(
    ("reason", "signature"),
    [
        ("n=1,025: 3 of 5 wrong; worst at [0]: got 1", "n=*: * of * wrong"),
        ("conv2d in float32: got -1.5e-07, not nan", "conv2d in float32: got *, not *"),
        ("the shape is [2, 3, 4], at 0x7f3a", "the shape is [*], at *"),
        ("OSError: /tmp/pytest-3/x is gone", "OSError: * is gone"),
        ("assert at aten/src/Copy.cpp:71.", "assert at *."),
        ("", "*"),
    ],
)
def test_a_signature_drops_what_varies_and_finds_its_message(reason, signature):
    assert signature_of(reason) == signature
    assert has_signature(reason, signature)


def test_the_trigger_is_the_narrowest_that_explains_every_failure(causes):
    over = [f"a dimension is longer than {size}" for size in ("65,535", "256", "64")]
    assert causes(
        result("long_dimensions[amax-float32]", "fail", traits=over, harmless_traits=over),
        result("tails[amax-float32]", "fail", traits=over[1:]),
        result("stride_zero[atan2-float32]", "fail", traits=[OPERAND, "an operand is expanded"]),
        result("layouts[atan2-float32]"),
    ) == [
        f"amax: wrong only when {over[1]}, in float32, 2 tests",
        "atan2: wrong only when an operand is expanded, in float32, 1 test",
    ]


def test_a_crash_on_torchs_samples_joins_the_crash_whose_trigger_is_known(causes):
    crashes = (result(f"{kind}[mm-float32]", "crash", "SIGABRT") for kind in ("samples", "layouts"))
    assert causes(*crashes) == [
        "mm: crashes only when the layouts are unusual, in float32, 2 tests"
    ]


def test_a_signature_keeps_an_errors_code():
    signature = signature_of("RuntimeError: error code 507011 after 3 tries")
    assert has_signature("RuntimeError: error code 507011 after 4 tries", signature)
    assert not has_signature("RuntimeError: error code 107002 after 3 tries", signature)


def test_an_operator_may_have_a_dtypes_name_and_a_refusal_other_words(causes):
    refusal = "NotImplementedError: logcumsumexp is not implemented for 'ComplexFloat'."
    assert causes(
        result("samples[bool-complex64]", "fail"),
        result("samples[logcumsumexp-complex64]", "unsupported", refusal),
    ) == [
        "bool: wrong even when the inputs are ordinary, in complex64, 1 test",
        "logcumsumexp for ComplexFloat: missing, 1 test",
    ]
