"""`--as-cuda`: what PyTorch's test base needs beside its translation, and what cannot be run."""

import functools
import re
import sys
import unittest
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest
import torch

from torch_conform.device.target import Target
from torch_conform.results.text import describe, first_line
from torch_conform.testing.upstream import classes
from torch_conform.testing.upstream.import_hook import ImportHook

# What torch says when a test gets past the translation, to CUDA or to one of NVIDIA's libraries.
_NEEDS_CUDA = re.compile(
    r"not (?:compiled|built|linked) with (?:support for )?(?:CUDA|cuDNN)|without ATen_cuda library"
    r"|Found no NVIDIA driver|No CUDA GPUs are available|Tried to instantiate dummy base class"
    r"|Cannot re-initialize CUDA|== DeviceType::CUDA to be true"
    r"|with arguments from the '\w*CUDA' backend|'torch\._C' has no attribute '_cud\w+'"
    r"|Could not run 'aten::\w*(?:cudnn|cslt|cufft|miopen)|Jiterator is only supported on CUDA",
    re.IGNORECASE,
)
# A test has looked up such a type by its translated name.
_TENSOR_TYPE = re.compile(r"module '(torch\.\w+)' has no attribute '([A-Z]\w+Tensor)'")


def why_skipped(error: BaseException) -> str | None:
    """The skip's reason, if the error says that the test needs what only NVIDIA has."""
    is_a_comparison = isinstance(error, AssertionError) and "CUDA enabled" not in str(error)
    if isinstance(error, AttributeError) and (lacking := _TENSOR_TYPE.match(str(error))):
        return f"needs torch.cuda.{lacking[2]}, which {lacking[1]} lacks"
    for line in () if is_a_comparison else describe(error).splitlines():
        if _NEEDS_CUDA.search(line):
            return first_line(f"needs CUDA itself: {line.strip().partition('. ')[0]}")
    return None


def adjust_the_test_base(hook: ImportHook, target: Target) -> None:
    # What was imported before the translation began has already found that there is no CUDA.
    for name in [name for name in sys.modules if name.startswith(classes.PACKAGE)]:
        del sys.modules[name]
    hook.after_import("torch.testing._utils", functools.partial(_freeze_the_device_too, target))
    hook.after_import(classes.TEST_BASE, _drop_the_cuda_policies)
    hook.after_import(classes.DEVICE_TEST_BASE, functools.partial(_adjust_generation, target))
    for adjust in (_adjust_decorators, _take_cudas_dtypes):
        hook.after_import(classes.OP_INFO, functools.partial(adjust, target.adapter.device_type))


def _freeze_the_device_too(target: Target, module: Any) -> None:
    """This helper is not translated, and in older torches, such as 2.10, it knows only CUDA."""
    freeze = module.freeze_rng_state

    @contextmanager
    def freeze_rng_state() -> Iterator[None]:
        with ExitStack() as stack:
            generators = target.adapter.random_module
            if hasattr(generators, "get_rng_state"):
                with _outside_any_mode():
                    state = generators.get_rng_state()
                stack.callback(_outside_any_mode()(generators.set_rng_state), state)
            yield stack.enter_context(freeze())

    module.freeze_rng_state = freeze_rng_state


@contextmanager
def _outside_any_mode() -> Iterator[None]:
    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        yield


def _drop_the_cuda_policies(module: Any) -> None:
    """They run each test on another stream and look for leaks, through CUDA's private calls."""
    module.TestCase.wrap_with_cuda_policy = lambda self, method_name, policy: None


def _adjust_generation(target: Target, module: Any) -> None:
    device_type, bases = target.adapter.device_type, module.device_type_test_bases
    # Translated, CUDA's base is the device's. A vendor's own base goes before it.
    built_in = (module.CUDATestBase, module.PrivateUse1TestBase)
    own = [base for base in bases if base not in built_in and base.device_type == device_type]
    bases[:] = own or [module.CUDATestBase]
    if device_type == torch._C._get_privateuse1_backend_name() and not own:
        bases[:] = [module.PrivateUse1TestBase]
    base = module.DeviceTypeTestBase
    base.no_magma, base.no_cudnn, base.cudnn_version = True, True, None
    base.has_cudnn = lambda self: False
    module.expectedFailureCUDA = _may_fail
    module._has_sufficient_memory = _with_the_devices_memory(module._has_sufficient_memory, target)
    add_dtypes = module.dtypes.__call__

    def prefer_the_devices_own(decorator: Any, test: Any) -> Any:
        if decorator.device_type == device_type and device_type in getattr(test, "dtypes", ()):
            if isinstance(decorator, module.dtypesIfCUDA):
                return test
            del test.dtypes[device_type]
        return add_dtypes(decorator, test)

    module.dtypes.__call__ = prefer_the_devices_own


def _with_the_devices_memory(has_enough: Any, target: Target) -> Callable[[Any, int], bool]:
    def check(device: Any, size: int) -> bool:
        if torch.device(device).type != target.adapter.device_type:
            return bool(has_enough(device, size))
        fits_the_host = not target.adapter.computes_on_host or has_enough("cpu", size)
        return size <= target.memory() and fits_the_host

    return check


def _adjust_decorators(device_type: str, module: Any) -> None:
    initialise = module.DecorateInfo.__init__

    def with_lenient_failures(info: Any, *args: Any, **kwargs: Any) -> None:
        initialise(info, *args, **kwargs)
        if info.device_type == device_type:
            info.decorators = [
                _may_fail if each is unittest.expectedFailure else each for each in info.decorators
            ]

    module.DecorateInfo.__init__ = with_lenient_failures


def _take_cudas_dtypes(device_type: str, module: Any) -> None:
    def asking_for_cuda(supported: Any) -> Any:
        def ask(op: Any, device: str) -> Any:
            is_ours = str(device).partition(":")[0] in (device_type, "privateuse1")
            has_its_own = device_type in getattr(op, "dtypesIf", ())
            return supported(op, "cuda" if is_ours and not has_its_own else device)

        return ask

    for name in ("supported_dtypes", "supported_backward_dtypes"):
        setattr(module.OpInfo, name, asking_for_cuda(getattr(module.OpInfo, name)))


def _may_fail(test: Callable[..., Any]) -> Callable[..., Any]:
    """For a test that CUDA is expected to fail. Another device need not share that defect."""

    @functools.wraps(test)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return test(*args, **kwargs)
        except unittest.SkipTest:
            raise
        except Exception as error:
            pytest.xfail(f"CUDA is expected to fail it too ({first_line(describe(error))})")

    return run
