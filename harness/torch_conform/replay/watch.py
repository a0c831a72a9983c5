"""Stands between the user's code and the device, and has each operator call judged."""

from collections.abc import Collection, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass_type

from torch_conform.compat import add_note
from torch_conform.oracle.calls import COMPOSITE, Operator, flat, is_composite
from torch_conform.replay import kinds, memory, places, recurrent
from torch_conform.replay.calls import (
    Arguments,
    Call,
    UncheckableError,
    by_name,
    describe_arguments,
    fetch,
    map_tensors,
    name_of,
    outputs_of,
)
from torch_conform.replay.judge import Judge
from torch_conform.replay.on_cpu import public_part
from torch_conform.replay.precision import Flags
from torch_conform.replay.stand_ins import STAND_INS
from torch_conform.replay.tally import Tally
from torch_conform.results.text import describe, first_line

_Key = torch._C.DispatchKey
_LAZY_BITS = (_Key.Conjugate, _Key.Negative, _Key.ZeroTensor)
SKIPPED = "it is in `skip`"
_COMPILED = "it ran eagerly, so torch.compile's own kernels were not seen"


class Watch(TorchDispatchMode):
    """Autograd's own threads inherit it.

    The CPU's work is done by `replayer`, on a thread that has none of the caller's state: no
    autocast, inference mode, checkpoint hooks or other modes.
    """

    supports_higher_order_operators = True

    def __init__(
        self, device_type: str, skip: Collection[str], max_elements: int, replayer: Executor
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tally = Tally()
        self.wrong: AssertionError | None = None
        self._has_raised = False
        self._device_type = device_type
        self._skip = skip
        self._replayer = replayer
        self._judge = Judge(Flags(device_type), max_elements)
        self._origins = places.Origins()
        self._cell_inputs: WeakKeyDictionary[torch.UntypedStorage, Arguments] = WeakKeyDictionary()

    def __torch_dispatch__(
        self, func: Operator, types: Any, args: Any = (), kwargs: Arguments | None = None
    ) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if any(map(is_traceable_wrapper_subclass_type, types)):
            return NotImplemented  # a DTensor, say, comes back here as calls on plain tensors
        given = flat((*args, *kwargs.values()))
        is_arrival = not any(isinstance(x, Tensor) and self._is_on_device(x) for x in given)
        with _keys_in_force(*_LAZY_BITS, *[_Key.Functionalize] * is_arrival):
            returned = self._run(func, args, kwargs)
        # The backward pass is let finish: an error on autograd's threads aborts some back ends.
        if self.wrong and not self._has_raised and torch._C._current_graph_task_id() == -1:
            self._has_raised = True
            raise self.wrong
        return returned

    def _run(self, func: Operator, args: Any, kwargs: Arguments) -> Any:
        __tracebackhide__ = True
        if self.wrong or not any(map(self._is_on_device, flat((*args, *kwargs.values())))):
            return func(*args, **kwargs)
        if _is_made_of_others(func, self._device_type):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        place = places.here()
        self._origins.note(place)
        if reason := self._why_not(func):
            self.tally.unchecked[str(func), reason] += 1
        if reason or _has_no_values(func):
            return func(*args, **kwargs)
        return self._checked(func, args, kwargs, place)

    def _is_on_device(self, value: object) -> bool:
        device = value.device if isinstance(value, Tensor) else value
        return isinstance(device, torch.device) and device.type == self._device_type

    def _why_not(self, func: Operator) -> str | None:
        if not isinstance(func, Operator) or func.namespace not in ("aten", "prim"):
            # Running a collective or a custom operator a second time could do anything.
            return "only ATen's operators are replayed"
        name = name_of(func)
        if any(n in self._skip for n in (name, str(func), str(func.overloadpacket))):
            return SKIPPED
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random and name not in STAND_INS and name not in kinds.NO_VALUES:
            return "it is random"
        return kinds.NOT_REPLAYED.get(name)

    def _checked(self, func: Operator, args: Any, kwargs: Arguments, place: places.Place) -> Any:
        __tracebackhide__ = True
        arguments = by_name(func, args, kwargs)
        returned = pending = object()
        try:
            if func.is_view:
                returned = func(*args, **kwargs)
                problem, remarks = memory.view_problem(func, arguments, returned), set[str]()
            else:
                before = self._fetched(arguments)
                surroundings = memory.Surroundings(func, arguments, before)
                returned = func(*args, **kwargs)
                # First: reading an operand again also waits for a non-blocking copy of it.
                side_effect = surroundings.problem()
                problem, remarks = self._verdict(self._call(func, arguments, before, returned))
                problem = problem or side_effect
        except UncheckableError as error:
            self.tally.unchecked[str(func), str(error)] += 1
            return func(*args, **kwargs) if returned is pending else returned
        except Exception as error:
            add_note(error, "\n".join([f"while checking {func}", *self._context(arguments, place)]))
            raise
        if problem:
            lines = [f"{func} is wrong: {problem}", *self._context(arguments, place)]
            self.wrong = AssertionError("\n".join([*lines, f"before it, {self.tally}"]))
            return returned
        self.tally.checked[str(func)] += 1
        remarks |= {_COMPILED} if place.is_compiled else set()
        self.tally.qualified.update((str(func), remark) for remark in remarks)
        return returned

    def _fetched(self, arguments: Arguments) -> Arguments:
        on_cpu = {
            name: None if name in kinds.OPAQUE_ARGUMENTS else map_tensors(fetch, value)
            for name, value in arguments.items()
        }
        return on_cpu | {k: v for k, v in (("device", "cpu"), ("pin_memory", None)) if k in on_cpu}

    def _call(self, func: Operator, arguments: Arguments, before: Arguments, returned: Any) -> Call:
        name = name_of(func)
        outputs = outputs_of(func, arguments, public_part(name, returned))
        values = map_tensors(fetch, list(outputs.values()))
        if name in recurrent.CELLS:
            self._cell_inputs[returned[-1].untyped_storage()] = before
        elif name.startswith(recurrent.CELLS):
            if (inputs := self._cell_inputs.get(arguments["workspace"].untyped_storage())) is None:
                raise UncheckableError("its forward call was not seen")
            before = inputs | before
        elif name == "native_dropout":
            before = before | {"mask": values[1]}
        elif name == "_fused_rms_norm" and before["eps"] is None:
            dtype = torch.promote_types(before["input"].dtype, torch.float32)
            before = before | {"eps": torch.finfo(dtype).eps}
        return Call(func, before, values, list(outputs))

    def _verdict(self, call: Call) -> tuple[str | None, set[str]]:
        try:
            return self._replayer.submit(self._judge.verdict, call).result()
        except Exception as error:
            cause = error.__cause__ or error
            if isinstance(cause, UncheckableError):
                raise cause from None
            raise UncheckableError(f"its replay raised {first_line(describe(cause))}") from error

    def _context(self, arguments: Arguments, place: places.Place) -> list[str]:
        lines = [f"  {line}" for line in describe_arguments(arguments, self._device_type)]
        return lines + self._origins.describe(place)


@cache
def _has_no_values(func: Operator) -> bool:
    changes_shape = torch.Tag.inplace_view in func.tags
    return changes_shape or func.namespace == "prim" or name_of(func) in kinds.NO_VALUES


@cache
def _is_made_of_others(func: Operator, device_type: str) -> bool:
    """Autograd takes such an operator apart before it comes here, but not in inference mode."""
    if not isinstance(func, Operator) or func.namespace == "prim" or not is_composite(func):
        return False
    key = torch._C._dispatch_key_for_device(device_type)
    return not torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)


@contextmanager
def _keys_in_force(*keys: torch._C.DispatchKey) -> Iterator[None]:
    """A mode turns them off. Kernels would then ignore the conjugations that they make themselves,
    and a back end that functionalises would not wrap the tensors that arrive on it."""
    with ExitStack() as stack:
        for key in keys:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield
