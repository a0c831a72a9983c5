"""Files written on torch.testing._internal run unchanged, on the device that was asked for."""

import json

import pytest

HEAD = """
    import os, threading, unittest, warnings, torch
    from torch.testing._internal.common_device_type import *
    from torch.testing._internal.common_utils import TestCase, run_tests, slowTest
"""
TAIL = """
    if __name__ == "__main__":
        run_tests()
"""
GENERIC = """
    class TestGeneric(TestCase):
        @dtypes(torch.float32, torch.int64)
        def test_add(self, device, dtype):
            x = torch.ones(3, device=device, dtype=dtype)
            self.assertEqual(x.device.type, os.environ["WANTED"])
            self.assertEqual((x + x).cpu(), torch.full((3,), 2, dtype=dtype))
        def test_crash(self, device): os.abort()
        def test_wrong(self, device): self.assertEqual(1, 2)
    instantiate_device_type_tests(TestGeneric, globals()%s)
"""
PLAIN = """
    # Nothing here calls instantiate_device_type_tests(...)
    class TestPlain(TestCase):
        def test_on_the_cpu(self): self.assertEqual(torch.ones(2).sum().item(), 2)
        def test_names_the_device(self):
            self.assertEqual(torch.ones(2).to(os.environ["WANTED"]).sum().item(), 2)
"""
WATCHED = """
    library = torch.library.Library("aten", "IMPL")
    for key in ("CPU", "PrivateUse1"):
        library.impl("_transformer_encoder_layer_fwd", lambda x, *_: torch.zeros_like(x), key)

    class TestFirst(TestCase):
        def test_fused_path(self, device):
            layer = torch.nn.TransformerEncoderLayer(8, 2, dropout=0, batch_first=True).to(device)
            x = torch.randn(2, 3, 8, device=device)
            with torch.no_grad():
                self.assertEqual(layer.train()(x), layer.eval()(x))
        def test_swap(self, device):
            x, y = torch.ones(2, device=device) + 1, torch.ones(2, device=device) + 2
            torch.utils.swap_tensors(x, y)
            self.assertEqual(x.tolist(), [3, 3])
        def test_warnings_come_once(self, device):
            torch.ones(1, device=device).item()
            self.assertFalse(torch.is_warn_always_enabled())
        def test_long_backward(self, device):
            class Slow(torch.autograd.Function):
                forward = staticmethod(lambda ctx, x: x + 1)
                backward = staticmethod(lambda ctx, g: g * min(x * x for x in range(15_000_000)))
            Slow.apply(torch.ones(1, requires_grad=True)).backward()
            torch.ones(1, device=device).item()
        def test_own_profiler(self, device):
            with torch.autograd.profiler.profile() as profile:
                torch.ones(1).neg()
            self.assertEqual([e.name for e in profile.function_events].count("aten::neg"), 1)

    class TestSecond(TestCase):
        def test_ignores_the_device(self, device): self.assertEqual(torch.ones(2).sum(), 2)
        def test_fails_on_the_cpu(self, device): self.assertEqual(torch.ones(2).sum(), 3)
        def test_only_allocates(self, device):
            self.assertEqual(torch.empty(0, 2, device=device).dim(), 2)
        def test_in_a_thread(self, device):
            thread = threading.Thread(target=lambda: torch.ones(2, device=device).sum().item())
            thread.start(), thread.join()
        def test_through_the_module(self, device): torch.get_device_module(device).synchronize()
        @slowTest
        def test_slow(self, device): torch.ones(1, device=device).item()

    class TestForCuda(TestCase):
        def test_a(self, device): pass

    instantiate_device_type_tests(TestFirst, globals())
    instantiate_device_type_tests(TestSecond, globals())
    instantiate_device_type_tests(TestForCuda, globals(), only_for="cuda")
"""


@pytest.fixture(scope="module", params=["cpu", "sim"])
def run(request, new_project):
    project = new_project().write(
        test_generic=HEAD + GENERIC % "" + TAIL,
        test_cuda_only=HEAD + GENERIC % ", only_for='cuda'" + TAIL,
        test_mixed=HEAD + GENERIC % ", only_for='cuda'" + PLAIN.replace("test_", "test_mixed_"),
        test_plain=HEAD + PLAIN + TAIL,
        test_importer=HEAD + "    from test_plain import TestPlain\n" + GENERIC % "",
        test_watched=HEAD + WATCHED,
    )
    arguments = ".", "--reruns=0", "-k", "not (importer and (crash or wrong))"
    run = project.run(*arguments, device=request.param, variables={"WANTED": request.param})
    run.device = request.param
    return run


def named(run, name):
    return run[f"{name}_{run.device}"]


def test_generated_tests_run_on_the_device_alone_and_are_protected(run):
    assert list(run.statuses("test_generic.py").values()) == ["pass", "pass", "crash", "fail"]


@pytest.mark.parametrize("file", ["test_cuda_only.py", "test_mixed.py"])
def test_a_file_that_makes_no_tests_for_the_device_says_so(run, file):
    assert not run[file]["expected"]
    assert "make no tests for" in run[file]["reason"]


def test_nothing_is_invented_and_nothing_vanishes(run):
    assert "test_plain.py" not in run.tests
    assert run["TestForCuda::test_a"]["reason"].startswith("its class is only for cuda")
    assert [id for id in run.tests if id.endswith("::test_on_the_cpu")] == [
        "test_plain.py::TestPlain::test_on_the_cpu"
    ]


def test_every_generated_class_is_named_after_the_device(run):
    classes = {id.split("::")[1] for id in run.tests if id.startswith("test_watched.py::")}
    device = run.device.upper()
    assert classes == {f"TestFirst{device}", f"TestSecond{device}", "TestForCuda"}


def test_watching_changes_nothing_that_runs(run):
    assert named(run, "test_fused_path")["status"] == "fail"
    for name in ("test_swap", "test_warnings_come_once", "test_long_backward", "test_own_profiler"):
        assert named(run, name)["status"] == "pass", name


def test_a_test_that_never_touches_the_device_is_no_pass_for_it(run):
    assert run["test_names_the_device"]["status"] == "pass"
    status = "pass" if run.device == "cpu" else "skip"
    assert run["test_on_the_cpu"]["status"] == status
    assert named(run, "test_ignores_the_device")["status"] == status
    assert ("used only the CPU" in run.output) == (run.device != "cpu")


def test_every_way_of_using_the_device_counts(run):
    for name in ("test_only_allocates", "test_in_a_thread", "test_through_the_module"):
        assert (named(run, name)["status"], named(run, name).get("labels")) == ("pass", None)


def test_a_failure_on_the_cpu_is_not_blamed_on_the_device(run):
    failure = named(run, "test_fails_on_the_cpu")
    cause = run.report["causes"][failure["cause"] - 1]["cause"]
    assert not failure["expected"]
    assert ("before any use of the device" in cause) == (run.device != "cpu")
    assert "cpu_only" not in named(run, "test_fused_path")


def test_the_terminal_shows_the_numbers(run):
    assert "Scalars are not close! 2.0 and 3 differ by up to 1 (1e-05 allowed)" in run.output


def test_a_slow_test_says_how_to_run_it(run):
    assert named(run, "test_slow")["reason"] == "it is slow, and runs at --level full"


def test_their_calls_are_in_the_coverage(run):
    kernels = {row["kernel"]: row["reach"] for row in run.report["coverage"]}
    assert kernels["aten::add.Tensor"] == "in a passing test"


OPTIONS = """
    from torch.testing._internal import common_utils
    from torch.testing._internal.common_methods_invocations import op_db

    class TestOps(TestCase):
        @ops([op for op in op_db if op.name in ("abs", "neg", "sin")],
             allowed_dtypes=(torch.float32, torch.float16, torch.int64))
        @slowTest
        def test_op(self, device, dtype, op):
            self.assertEqual(torch.initial_seed(), 1234 + 5)
            for sample in op.sample_inputs(device, dtype):
                if op.name == "neg":
                    raise NotImplementedError("Could not run 'aten::neg.out' with arguments")
                op(sample.input)
    instantiate_device_type_tests(TestOps, globals())
"""


def test_our_options_and_released_ids_reach_them_from_any_folder(project):
    project.write_file("test/test_ops.py", HEAD + OPTIONS)
    project.write_file(
        "known.toml",
        """
        [supported]
        dtypes = ["float32"]

        [[known]]
        pattern = "test/test_ops.py::TestOpsPRIVATEUSE1::test_op_neg_sim_float32"
        status = "fail"
        signature = "Exception: Could not run 'aten::neg.out'"
        reason = "as the first release wrote it"
        """,
    )
    project.folder /= "test"
    run = project.run(
        *("test_ops.py::TestOpsPRIVATEUSE1", "--op=abs", "--op=aten::neg", "--level=full"),
        *("--dtype=float32", "--dtype=half", "--seed=5", "--expect=../known.toml"),
        device="sim",
    )
    assert run.statuses() == {
        "TestOpsSIM::test_op_abs_sim_float16": "skip",
        "TestOpsSIM::test_op_abs_sim_float32": "pass",
        "TestOpsSIM::test_op_neg_sim_float16": "skip",
        "TestOpsSIM::test_op_neg_sim_float32": "unsupported",
    }
    assert run.code == 0


FOR_CUDA = """
    from torch.testing._internal.common_cuda import TEST_CUDA, TEST_CUDNN, SM90OrLater
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_utils import freeze_rng_state
    from helpers import moved

    class TestGeneric(TestCase):
        @ops([op for op in op_db if op.name in ("trace", "jiterator_unary")],
             allowed_dtypes=[torch.bool])  # which trace has on CUDA alone
        def test_op(self, device, dtype, op):
            x = torch.ones(2, 2, device=device, dtype=dtype)
            op(x.float())
        @onlyCUDA
        @dtypes(torch.float32)
        @dtypesIfCUDA(torch.float16)
        def test_only_cuda(self, device, dtype):
            self.assertEqual((self.device_type, torch.device(device).type), ("cuda", "cuda"))
            self.assertEqual(torch.ones(2, device=device, dtype=dtype).sum().item(), 2)
        @onlyCPU
        def test_only_cpu(self, device): pass
        @expectedFailureCUDA
        def test_that_cuda_fails(self, device): torch.ones(1, device=device).item()
        @onlyCUDA
        def test_planted_fault(self, device):
            x = torch.rand(3, 4) + 1
            on_device = x.cuda().t().addcdiv_(x.t().cuda(), x.t().to("cuda:0"))
            self.assertEqual(on_device, x.t() + 1)
    instantiate_device_type_tests(TestGeneric, globals(), only_for="cuda")

    @unittest.skipIf(not TEST_CUDA, "needs CUDA")
    class TestPlain(TestCase):
        def test_spellings(self):
            tensors = [
                torch.ones(1, device=f"cuda:{torch.cuda.current_device()}"),
                torch.nn.Linear(1, 1).cuda(0).weight,
                torch.cuda.FloatTensor([1]),
                moved(torch.ones(1)),
                getattr(torch.ones(1), "cuda")(),
            ]
            self.assertEqual([(x.is_cuda, x.is_sim) for x in tensors], [(True, True)] * 5)
            self.assertFalse(torch.ones(1).is_cuda)
            with torch.cuda.amp.autocast():
                self.assertEqual((tensors[1] @ tensors[1]).dtype, torch.float16)
            torch.cuda.synchronize()
        def test_torch_itself_is_untouched(self):
            self.assertEqual(torch.ones(1).cuda().item(), 1)
            self.assertFalse(eval("torch.cuda.is_available()"))
        def test_frozen_draws(self):
            with freeze_rng_state():
                first = torch.rand(3, device="cuda")
            self.assertEqual(first, torch.rand(3, device="cuda"))
        def test_type_by_name(self): torch.set_default_tensor_type("torch.cuda.FloatTensor")
        def test_stream(self): torch.cuda.Stream()
        def test_private_call(self): eval("torch.ones(1).cuda()")
        @unittest.skipIf(not TEST_CUDNN, "needs cuDNN")
        def test_cudnn(self): pass
        @unittest.skipIf(not SM90OrLater, "needs SM90")
        def test_hopper(self): pass
"""
SHIPPED = "suites/jit/test_trace.py::TestTrace::test_is_tracing"


@pytest.fixture(scope="module")
def as_cuda(new_project):
    project = new_project().write(test_cuda=HEAD + FOR_CUDA, helpers="moved = lambda x: x.cuda()")
    faults = {"TORCH_CONFORM_SIM_FAULTS": "addcdiv_strided_target"}
    arguments = "test_cuda.py", SHIPPED, "--as-cuda", "--reruns=0"
    return project.run(*arguments, device="sim", variables=faults)


def test_tests_for_cuda_run_on_the_device_and_find_its_fault(as_cuda):
    ran = {name: s for name, s in as_cuda.statuses("test_cuda.py").items() if s != "skip"}
    assert ran == {
        "TestGenericSIM::test_only_cuda_sim_float16": "pass",
        "TestGenericSIM::test_op_trace_sim_bool": "pass",
        "TestGenericSIM::test_planted_fault_sim": "fail",
        "TestGenericSIM::test_that_cuda_fails_sim": "pass",
        "TestPlain::test_frozen_draws": "pass",
        "TestPlain::test_spellings": "pass",
        "TestPlain::test_torch_itself_is_untouched": "pass",
    }
    assert [test["id"] for test in as_cuda.tests.values() if not test["expected"]] == [
        "test_cuda.py::TestGenericSIM::test_planted_fault_sim"
    ]


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("test_only_cpu_sim", "Only runs on cpu"),
        ("test_stream", "needs torch.cuda.Stream, which torch.sim lacks"),
        ("test_op_jiterator_unary_sim_bool", "needs torch.cuda.jiterator._create_jit_fn"),
        ("test_type_by_name", "needs torch.cuda.FloatTensor, which torch.sim lacks"),
        ("test_private_call", "needs CUDA itself"),
        ("test_cudnn", "needs cuDNN"),
        ("test_hopper", "needs SM90"),
    ],
)
def test_the_rest_name_what_they_need(as_cuda, name, needs):
    assert as_cuda[name]["reason"].startswith(needs)


def test_each_translated_result_is_labelled_and_no_shipped_one(as_cuda):
    labelled = {id for id, t in as_cuda.tests.items() if "ran with --as-cuda" in json.dumps(t)}
    assert labelled == as_cuda.tests.keys() - {SHIPPED}
    assert as_cuda[SHIPPED]["status"] == "pass"
