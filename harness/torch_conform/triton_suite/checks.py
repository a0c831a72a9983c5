"""How a test tries Triton kernels, and what it adds to the table of the language."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

from torch_conform.calls import Call, Placement
from torch_conform.cases.source import CallSource
from torch_conform.device.target import current_target
from torch_conform.execute.launched import Launched
from torch_conform.kernels import triton_names
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.spec import OpSpec
from torch_conform.ops.tl.launches import MEANINGS, UndefinedError
from torch_conform.ops.triton_kernels import EXACT, TritonKernel
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.isolation import BrokenReferenceError
from torch_conform.oracle.verdict import Mismatch
from torch_conform.results import facts
from torch_conform.results.language import FUNCTIONS, NOT_IN_THIS_VERSION, SHOWN, Support
from torch_conform.triton_suite.calls import dry_run

_NOT_RUN = {"tl.inline_asm_elementwise": "its text is one maker's assembly language"}
_has_listed = False


class KernelScorecard(Scorecard):
    """Tries kernels that are about one function, which alone is blamed if one of them fails."""

    def __init__(self, function: str, op: OpSpec = EXACT) -> None:
        super().__init__(CallSource(op, torch.float32), Launched(current_target().device))
        self._function = function
        self._shown: dict[str, dict[str, Support]] = defaultdict(dict)

    @contextmanager
    def scoring(self) -> Iterator[None]:
        global _has_listed
        __tracebackhide__ = True
        facts.record(**{SHOWN: self._shown}, **{} if _has_listed else {FUNCTIONS: _inventory()})
        _has_listed = True
        with super().scoring():
            try:
                yield
            except UndefinedError as error:
                raise BrokenReferenceError(f"the test's kernel is undefined: {error}") from error

    def reference(self, call: Call) -> Expected | None:
        if missing := next(triton_names.missing_from(TritonKernel(*call.args).body), None):
            self.leave_unchecked(f"this version of Triton has no {missing}")
            return None
        return super().reference(call)

    def try_kernel(
        self,
        expected: Expected,
        placement: Placement = Placement.GUARDED,
        problem: Callable[[], str] | None = None,
    ) -> None:
        """Launches it with every tensor so placed. `problem` says what else is wrong afterwards."""
        call, failures = expected.call, len(self.failed)
        uses = dry_run(TritonKernel(*call.args), call.kwargs, is_exact=False).uses
        if self._function in MEANINGS and uses and self._function not in uses:
            raise BrokenReferenceError(f"the test's kernel never calls {self._function}")
        placed = range(len(call.tensors) * (placement is not Placement.GUARDED))
        placements = dict.fromkeys(placed, placement)
        is_right = bool(self.try_call(expected, placements=placements))
        if is_right and problem and (text := problem()):
            is_right = self.try_case(expected, call, lambda: Mismatch(text))
        is_wrong = any(not case.mismatch.error for case in self.failed[failures:])
        found = Support.RIGHT if is_right else Support.WRONG if is_wrong else Support.REFUSED
        for name in uses if is_right else uses.keys() & {self._function}:
            for dtype in uses[name]:
                self._shown[name][dtype] = found.merged(self._shown[name].get(dtype, found))


def try_kernels(
    function: str,
    calls: Iterable[Call],
    op: OpSpec = EXACT,
    placement: Placement = Placement.GUARDED,
) -> None:
    """Runs a whole test of this function."""
    __tracebackhide__ = True
    card = KernelScorecard(function, op)
    with card.scoring():
        for expected in filter(None, map(card.reference, calls)):
            card.try_kernel(expected, placement)


@cache
def _inventory() -> dict[str, str]:
    """Each function of this Triton or of another, with the reason why it is not run, or ""."""
    found = {name: "" if triton_names.has(name) else NOT_IN_THIS_VERSION for name in MEANINGS}
    for name in triton_names.public_functions():
        found.setdefault(name, _NOT_RUN.get(name, "it is newer than this suite"))
    return found
