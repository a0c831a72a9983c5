"""Plants one fault after another in the kernels' source, and runs the test that should catch it.

`python tests/kernel_faults.py DEVICE RESULTS.json` does them all in one process, because importing
torch and Triton takes longer than the tests do.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[1]
KERNELS = ROOT / "harness/torch_conform/kernels"
WRONG = "elements are wrong"


class Fault(NamedTuple):
    module: str
    right: str
    wrong: str
    test: str
    symptom: str = WRONG


STATS = "kernels/test_row_stats.py::TestRowStats::test_"
SUM = "kernels/test_strided_sum.py::TestStridedSum::test_"
NORM = "kernels/test_small_layer_norm.py::TestLayerNorm"
ADAM = "optimizers/test_fused_adam_swa.py::Test"

FAULTS = {
    "unbiased variance": Fault(
        "row_stats",
        "tl.sum(deviation * deviation, axis=1) / width",
        "tl.sum(deviation * deviation, axis=1) / (width - 1)",
        STATS + "mean_and_biased_variance[float16-2x5x384]",
    ),
    "variance in one pass": Fault(
        "row_stats",
        "tl.sum(deviation * deviation, axis=1) / width",
        "tl.sum(x * x, axis=1) / width - mean * mean",
        STATS + "a_large_mean_does_not_swamp_a_small_spread",
    ),
    "sum accumulated in float16": Fault(
        "strided_sum",
        "total += tl.load(source + offsets, mask=inside, other=0.0).to(tl.float32)",
        "total = (total + tl.load(source + offsets, inside, 0.0)).to(tl.float16).to(tl.float32)",
        SUM + "sum[float16-384x128]",
    ),
    "padding lanes enter the variance": Fault(
        "row_stats",
        "tl.where(inside, x - mean[:, None], 0.0)",
        "x - mean[:, None]",
        NORM + "::test_padding_lanes_stay_out_of_the_variance[width=48]",
    ),
    "partial sums must be a power of two": Fault(
        "layer_norm/function",
        "_tile_options(tile))",
        "_tile_options(tile._replace(rows=height)))",
        NORM + "::test_any_count_of_partial_sums[height=96]",
        "power of 2",
    ),
    "dy is read as contiguous": Fault(
        "layer_norm/function",
        "*_with_layout(dy)",
        "dy, *_with_layout(dy.contiguous())[1:]",
        NORM + "::test_dy_is_read_by_its_strides[transposed]",
    ),
    "x is copied": Fault(
        "layer_norm/function",
        "*_with_layout(x)",
        "*_with_layout(x.contiguous())",
        NORM + "::test_a_4d_input_is_not_copied",
        "Lists differ",
    ),
    "only the tallest config overruns its block": Fault(
        "layer_norm/programs",
        "tl.minimum((block + 1) * BLOCK, height)",
        "height",
        NORM + "Configs::test_every_row_config[rows=64-warps=4-67x48]",
    ),
    "a fresh Adam starts at step 2": Fault(
        "adam_swa/optimizer",
        "        return fused\n",
        "        for index in range(len(fused._master)):\n"
        "            fused._state_of(index)['step'] = fused._state_of(index)['step'] or 1\n"
        "        return fused\n",
        ADAM + "HandOver::test_carries_on_from_a_torch_optimizer[steps=0-Adam]",
    ),
    "averaged steps are not saved": Fault(
        "adam_swa/optimizer",
        "        super().__setstate__(state)\n",
        "        super().__setstate__(state)\n"
        "        for own in self.state.values():\n"
        "            own['averaged_steps'] = 0\n",
        ADAM + "HandOver::test_a_state_dict_resumes_exactly[into_a_new_optimizer]",
    ),
    "tables go stale after loading": Fault(
        "adam_swa/optimizer",
        "located != self._located or self._moments_were_replaced()",
        "not hasattr(self, '_tables')",
        ADAM + "HandOver::test_a_state_dict_resumes_exactly[into_one_that_has_stepped]",
    ),
    "the kernel reads a Python global": Fault(
        "adam_swa/program",
        "@triton.jit\ndef _pointer(entry: tl.tensor, DTYPE: tl.constexpr, ALIGNED: tl.constexpr)"
        " -> tl.tensor:\n",
        "SKIPPED = 0\n@triton.jit\ndef _pointer(entry, DTYPE: tl.constexpr, ALIGNED: tl.constexpr):"
        "\n    entry += SKIPPED\n",
        ADAM + "FusedAdamSWA::test_the_kernel_reads_no_python_global[apex_adam]",
        "Cannot access global variable",
    ),
    "float64 settings pass through float32": Fault(
        "adam_swa/tables",
        "numpy.array(settings)",
        "numpy.array(settings, numpy.float32)",
        ADAM + "FusedAdamSWA::test_every_pair_of_compute_and_state_dtypes"
        "[float32-float64-pytorch_adam]",
    ),
    "a store runs to the end of its vector": Fault(
        "language/memory",
        "element_ty), mask=offsets < size)",
        "element_ty), mask=offsets // 4 * 4 < size)",
        "triton/test_triton_masks.py::TestMasks::"
        "test_a_tail_is_copied_and_its_neighbours_are_left[float32-size=513-aligned]",
    ),
    "a cast truncates": Fault(
        "language/memory",
        "values.to(target.dtype.element_ty), mask",
        "values.to(target.dtype.element_ty, fp_downcast_rounding='rtz'), mask",
        "triton/test_triton_casts.py::TestCasts::"
        "test_narrowing_rounds_ties_to_even[float32-float16]",
    ),
    "an atomic ignores its mask": Fault(
        "language/memory",
        "tl.atomic_add(places, values, mask=inside)",
        "tl.atomic_add(places, values)",
        "triton/test_triton_atomics.py::TestAtomics::test_colliding_updates[add-int32]",
    ),
    "a reduction takes the wrong axis": Fault(
        "language/tiles",
        "tl.sum(tile, AXIS)",
        "tl.sum(tile, 2 - AXIS)",
        "triton/test_triton_tiles.py::TestReductions::"
        "test_sum_max_and_argmin[2x4x2x8-axis=0-warps=4]",
    ),
    "a scan swaps its operands": Fault(
        "language/tiles",
        "b * next_a + next_b",
        "next_b * a + b",
        "triton/test_triton_tiles.py::TestScans::"
        "test_a_scan_that_does_not_commute[64-axis=0-forward]",
    ),
    "a loop runs one step ahead": Fault(
        "language/loops",
        "tl.range(0, steps, ",
        "tl.range(0, steps + 1, ",
        "triton/test_triton_loops.py::TestLoops::"
        "test_a_reduction_in_a_loop[steps=7-warps=4-stages=3]",
    ),
    "dot rounds float32 to TF32": Fault(
        "language/loops",
        "tl.load(left, mask=(rows < height) & (across < DEPTH), other=0)",
        "tl.load(left, (rows < height) & (across < DEPTH), 0).to(tl.float16).to(tl.float32)",
        "triton/test_triton_loops.py::TestDot::"
        "test_float32_accumulation_with_tails_on_every_axis[float32-33x70x47]",
    ),
}


class Recorder:
    def __init__(self):
        self.results = []

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.results.append([report.outcome, report.longreprtext])


def run(device, *tests):
    recorder, paths = Recorder(), [f"{ROOT}/suites/{test}" for test in tests]
    options = ["--device", device, "--level", "full", "-q", "--tb=short", "-pno:cacheprovider"]
    # These would collect all garbage, and search every package for plugins, on each run.
    options += ["-pno:unraisableexception", "--disable-plugin-autoload"]
    pytest.main([*paths, *options], plugins=[recorder])
    return recorder.results


def run_with(fault, device):
    from torch_conform import kernels

    source = (KERNELS / f"{fault.module}.py").read_text()
    assert fault.right in source, f"{fault.module} no longer has {fault.right!r}"
    for name in [name for name in sys.modules if name.startswith("torch_conform.kernels.")]:
        del sys.modules[name]
        vars(kernels).pop(name.split(".")[2], None)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(KERNELS, folder, ignore=shutil.ignore_patterns("*.pyc"), dirs_exist_ok=True)
        Path(folder, f"{fault.module}.py").write_text(source.replace(fault.right, fault.wrong))
        kernels.__path__[:] = [folder]
        return run(device, fault.test)


if __name__ == "__main__":
    device, results = sys.argv[1:]
    healthy = run(device, *(fault.test for fault in FAULTS.values()))
    faulty = {name: run_with(fault, device) for name, fault in FAULTS.items()}
    Path(results).write_text(json.dumps({"healthy": healthy, "faulty": faulty}))
