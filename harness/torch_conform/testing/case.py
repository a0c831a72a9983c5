"""The base class for device-generic tests."""

from typing import Any

import expecttest
import torch
from torch.utils._pytree import tree_leaves

from torch_conform.device.target import current_target
from torch_conform.oracle.compare import Reference, assert_equal, difference
from torch_conform.testing.script import insist_on_run_tests


class TestCase(expecttest.TestCase):
    """A `unittest.TestCase` that knows the device, compares tensors, and can be parametrised."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__ == "__main__":
            insist_on_run_tests()

    @property
    def device(self) -> torch.device:
        return current_target().device

    @property
    def devices(self) -> list[torch.device]:
        """Every card that the test may use; `requires(cards=2)` asks for more than one."""
        return list(current_target().devices)

    def assertEqual(self, first: Any, second: Any, msg: Any = None, *, exact: bool = False) -> None:
        """`assert_equal` where tensors are involved: the actual value first, then the expected."""
        __tracebackhide__ = True
        if _holds_tensors(first, second):
            assert_equal(first, second, "" if msg is None else str(msg), exact=exact)
        else:
            super().assertEqual(first, second, msg)

    def assertNotEqual(self, first: Any, second: Any, msg: Any = None) -> None:
        __tracebackhide__ = True
        if not _holds_tensors(first, second):
            super().assertNotEqual(first, second, msg)
        elif difference(first, second) is None:
            self.fail(msg or "the values are equal, to within rounding")


def _holds_tensors(*values: Any) -> bool:
    return any(isinstance(leaf, torch.Tensor | Reference) for leaf in tree_leaves(values))
