"""The dispatch mode that stands between a model and the device, and has each call judged."""

from collections.abc import Collection
from concurrent.futures import Executor
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass_type

from torch_conform.calls import UncheckableError, call, describe_tensor, leaves, map_tensors
from torch_conform.calls.schema import (
    COMPOSITE,
    Arguments,
    Overload,
    by_name,
    is_composite,
    keys_in_force,
    name_of,
)
from torch_conform.compat import add_note
from torch_conform.ops.distributions import DISTRIBUTIONS
from torch_conform.ops.spec import kernel_spec
from torch_conform.oracle.outputs import as_tensor
from torch_conform.oracle.verdict import Match, Mismatch
from torch_conform.replay import call_sites, memory
from torch_conform.replay.blocks import SizeLimits
from torch_conform.replay.call_sites import CallSite
from torch_conform.replay.dropout_masks import DropoutMasks
from torch_conform.replay.kernels import Observed, outputs_of, snapshot
from torch_conform.replay.precision import PrecisionFlags
from torch_conform.replay.replayer import Replayer
from torch_conform.replay.tally import Tally
from torch_conform.results import facts
from torch_conform.results.text import describe, first_line

SKIPPED = "it is in `skip`"
_COMPILED = "it ran eagerly, so torch.compile's own kernels were not seen"
# A library's private buffers, which it may change and no reference reads, and a hint to a device.
_OPAQUE = (
    "dropout_state philox_offset philox_seed reserve reserveSpace weight_buf workspace pin_memory"
)


class Interceptor(TorchDispatchMode):
    """Checks each call on the device. Autograd's own threads inherit it.

    The CPU's work is done on `thread`, which has none of the caller's state: no autocast,
    inference mode, checkpoint hooks or other modes.
    """

    supports_higher_order_operators = True

    def __init__(
        self, device_type: str, skip: Collection[str], limits: SizeLimits, thread: Executor
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tally = Tally()
        self.wrong: AssertionError | None = None
        self._has_raised = False
        self._device_type, self._skip, self._thread = device_type, skip, thread
        self._replayer = Replayer(PrecisionFlags(device_type), limits)
        self._masks = DropoutMasks()
        self._origins = call_sites.Origins()
        self._saved_inputs: WeakKeyDictionary[torch.UntypedStorage, Arguments] = WeakKeyDictionary()

    def __torch_dispatch__(
        self, func: Overload, types: Any, args: Any = (), kwargs: Arguments | None = None
    ) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if any(map(is_traceable_wrapper_subclass_type, types)):
            return NotImplemented  # a DTensor, say, comes back here as calls on plain tensors
        here = [leaf for leaf in leaves((args, kwargs)) if self._is_on_device(leaf)]
        is_arrival = not any(isinstance(leaf, Tensor) for leaf in here)
        with keys_in_force(functionalize=is_arrival):
            is_watched = here and not self.wrong
            returned = self._run(func, args, kwargs) if is_watched else func(*args, **kwargs)
        # The backward pass is let finish: an error on autograd's threads aborts some back ends.
        if self.wrong and not self._has_raised and torch._C._current_graph_task_id() == -1:
            self._has_raised = True
            raise self.wrong
        return returned

    def _run(self, func: Overload, args: Any, kwargs: Arguments) -> Any:
        __tracebackhide__ = True
        if _is_made_of_others(func, self._device_type):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        self._origins.note(site := call_sites.here())
        if reason := self._why_not(func):
            self.tally.unchecked[str(func), reason] += 1
        if reason or _has_no_values(func):
            return func(*args, **kwargs)
        return self._checked(func, args, kwargs, site)

    def _is_on_device(self, value: object) -> bool:
        device = value.device if isinstance(value, Tensor) else value
        return isinstance(device, torch.device) and device.type == self._device_type

    def _why_not(self, func: Overload) -> str:
        if not isinstance(func, Overload) or func.namespace not in ("aten", "prim"):
            # Running a collective or a custom operator a second time could do anything.
            return "only ATen's operators are replayed"
        if any(name in self._skip for name in (name_of(func), str(func), str(func.overloadpacket))):
            return SKIPPED
        if _has_no_values(func) or func.is_view:
            return ""
        op = kernel_spec(func)
        is_known = op.reference or op.name in DISTRIBUTIONS
        if torch.Tag.nondeterministic_seeded in func.tags and not is_known:
            return "it is random"
        return "it reads memory outside its operand" if op.reads_storage else op.not_replayed

    def _checked(self, func: Overload, args: Any, kwargs: Arguments, site: CallSite) -> Any:
        __tracebackhide__ = True
        arguments = by_name(func, args, kwargs)
        returned = pending = object()
        try:
            if func.is_view:
                returned = func(*args, **kwargs)
                problem = memory.view_problem(func, arguments, returned)
                verdict: Match | Mismatch = Match()
            else:
                before = _on_the_host(arguments)
                surroundings = memory.Surroundings(func, arguments, before)
                drops = kernel_spec(func).reference and arguments.get("dropout_p")
                state = self._masks.random_state(arguments) if drops else None
                returned = func(*args, **kwargs)
                # First: reading an operand again also waits for a non-blocking copy of it.
                problem = surroundings.problem()
                if state is not None:
                    before["kept"], unfair = self._masks.of(func, arguments, returned, state)
                    problem = problem or unfair
                verdict = self._verdict(self._observed(func, arguments, before, returned), problem)
        except UncheckableError as error:
            self.tally.unchecked[str(func), str(error)] += 1
            return func(*args, **kwargs) if returned is pending else returned
        except Exception as error:
            add_note(error, "\n".join([f"while checking {func}", *self._context(arguments, site)]))
            raise
        if problem := verdict.problem if isinstance(verdict, Mismatch) else problem:
            facts.record(wrong_kernel=name_of(func))
            if isinstance(verdict, Mismatch):
                facts.record_times_the_bound(verdict.times_the_bound)
            lines = [f"{func} is wrong: {problem}", *self._context(arguments, site)]
            self.wrong = AssertionError("\n".join([*lines, f"before it, {self.tally}"]))
        elif isinstance(verdict, Match):
            self.tally.checked[str(func)] += 1
            remarks = [*verdict.remarks, *[_COMPILED] * site.is_compiled]
            self.tally.qualified.update((str(func), remark) for remark in remarks)
        return returned

    def _observed(
        self, func: Overload, arguments: Arguments, before: Arguments, returned: Any
    ) -> Observed:
        op, outputs = kernel_spec(func), outputs_of(func, arguments, returned)
        outputs = {label: x if x is None else _copied(as_tensor(x)) for label, x in outputs.items()}
        if op.saves_inputs:
            self._saved_inputs[returned[-1].untyped_storage()] = before
        if op.needs_inputs:
            if (inputs := self._saved_inputs.get(arguments["workspace"].untyped_storage())) is None:
                raise UncheckableError("its forward call was not seen")
            before = inputs | before
        if op.completes:
            before = before | op.completes(before, list(outputs.values()))
        return Observed(func, call(**before), outputs)

    def _verdict(self, observed: Observed, side_effect: str | None) -> Match | Mismatch:
        try:
            return self._thread.submit(self._replayer.verdict, observed).result()
        except Exception as error:
            if side_effect:
                return Mismatch(side_effect)
            cause = error.__cause__ or error
            if isinstance(cause, UncheckableError):
                raise cause from None
            raise UncheckableError(f"its replay raised {first_line(describe(cause))}") from error

    def _context(self, arguments: Arguments, site: CallSite) -> list[str]:
        given = [
            f"  {name}: {self._described(x)}" for name, x in arguments.items() if x is not None
        ]
        return given + self._origins.describe(site)

    def _described(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            more = [f"... {len(value) - 8} more"] if len(value) > 8 else []
            return f"[{', '.join([*map(self._described, value[:8]), *more])}]"
        if not isinstance(value, Tensor):
            return repr(value)
        text = describe_tensor(value, with_strides=value.dim() > 0)
        return text if self._is_on_device(value) else f"{text} on {value.device}"


def _copied(output: Tensor) -> Tensor:
    """A sparse result stays so, for the replayer to see whether it should be."""
    return snapshot(output) if output.layout is torch.strided else output.cpu()


def _on_the_host(arguments: Arguments) -> Arguments:
    replaced = dict.fromkeys(_OPAQUE.split()) | {"device": "cpu"}
    return {
        k: replaced[k] if k in replaced else map_tensors(snapshot, x) for k, x in arguments.items()
    }


@cache
def _has_no_values(func: Overload) -> bool:
    changes_shape = torch.Tag.inplace_view in func.tags
    return changes_shape or func.namespace == "prim" or not kernel_spec(func).has_values


@cache
def _is_made_of_others(func: Overload, device_type: str) -> bool:
    """Autograd takes such an operator apart before it comes here, but not in inference mode."""
    if not isinstance(func, Overload) or func.namespace == "prim" or not is_composite(func):
        return False
    key = torch._C._dispatch_key_for_device(device_type)
    return not torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)
