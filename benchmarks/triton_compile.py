"""Compiles the Triton suite's kernels for a card that need not be there, and launches none.

    python benchmarks/triton_compile.py [--target cuda:90 | hip:gfx942] [PYTEST_ARGS]

It shows that a compiler accepts each kernel, and what compiling costs with a cold cache. The
reference stands in for each launch, so a pass here says nothing of a kernel's results. No
known failure applies, so each kernel that the compiler refuses fails its test.
"""

import argparse
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from torch_conform.device.registry import AdapterSource

SUITE = Path(__file__).resolve().parents[1] / "suites" / "triton"
SHARED_MEMORY = {"cuda": 227 * 1024, "hip": 64 * 1024}
NEED_A_LAUNCH = "not test_printing and not test_a_false_static_assertion"


def pytest_addoption():
    AdapterSource.known_failures = SUITE / "none.toml"  # the CPU's are the interpreter's


def pytest_sessionstart():
    import triton
    from triton.backends.compiler import GPUTarget

    from torch_conform.device.capabilities import PROBES
    from torch_conform.execute.launched import Launched
    from torch_conform.ops.triton_kernels import TritonKernel, module_of

    backend, arch = os.environ["COMPILE_TARGET"].split(":")
    target = GPUTarget(backend, *((int(arch), 32) if backend == "cuda" else (arch, 64)))
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: target,
        )
    )
    PROBES["triton"] = PROBES["triton_compiler"] = lambda target: None

    def compiling(self, op, form):
        def launch(*args, **operands):
            kernel = TritonKernel(*args)
            module = module_of("\n".join([*kernel.imports(), kernel.definition(operands)]))
            compiled = module["kernel"].warmup(
                *operands.values(), grid=kernel.grid, **kernel.options
            )
            if compiled.metadata.shared > SHARED_MEMORY[backend]:
                raise RuntimeError("out of resource: shared memory")
            return op.reference(*args, **operands)

        return launch

    Launched.operator = compiling


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="cuda:90")
    arguments, rest = parser.parse_known_args()
    files = [] if any(".py" in word for word in rest) else sorted(SUITE.glob("test_tl_*.py"))
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TRITON_INTERPRET="0", COMPILE_TARGET=arguments.target)
        os.environ.setdefault("TRITON_CACHE_DIR", cache)
        # For the workers of pytest-xdist.
        paths = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        options = ["--device=cpu", "-q", "-p", Path(__file__).stem, "-k", NEED_A_LAUNCH]
        code = pytest.main([*map(str, files), *options, *rest])
        kernels = Path(os.environ["TRITON_CACHE_DIR"]).glob("*/kernel.ttir")
        print(f"{sum(1 for _ in kernels):,} kernels for {arguments.target}")
    return code


if __name__ == "__main__":
    raise SystemExit(main())
