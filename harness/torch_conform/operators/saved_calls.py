"""A file of saved calls, one in JSON on each line, as tests."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pytest
import torch

from torch_conform.calls import Call, is_inexact
from torch_conform.calls.serialization import from_json
from torch_conform.cases.source import CallSource
from torch_conform.device.target import current_target
from torch_conform.errors import UsageError
from torch_conform.execute.eager import Eager
from torch_conform.operators import plan
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.op_db import operator_named
from torch_conform.ops.spec import OpSpec
from torch_conform.results.text import describe, first_line


class CallsFile(pytest.File):
    """A test's id comes from its line's text, so lines can be added, removed and sorted."""

    def collect(self) -> Iterator[pytest.Item]:
        seen = set()
        for number, line in enumerate(map(bytes.strip, self.path.read_bytes().splitlines()), 1):
            try:
                text = line.decode("utf-8-sig")
                call = from_json(text) if text else None
            except Exception as error:
                problem = f"it is not a saved call: {first_line(describe(error))}"
                raise UsageError(f"{self.path}, line {number}: {problem}") from None
            if call and text not in seen:
                seen.add(text)
                yield self._test(call, hashlib.sha256(text.encode()).hexdigest()[:8])

    def _test(self, call: Call, digest: str) -> pytest.Item:
        name = f"test_saved[{plan.id_of(OpSpec(call.op), _dtype(call), call.backward)}-{digest}]"
        item = pytest.Function.from_parent(self, name=name, callobj=partial(_repeat, call))
        item.add_marker(pytest.mark.conform_op(call.op))
        item.add_marker(pytest.mark.conform_parameters(dtype=_dtype(call)))
        return item


def _dtype(call: Call) -> torch.dtype:
    dtypes = [tensor.dtype for tensor in call.tensors] or [
        call.kwargs.get("dtype") or torch.float32
    ]
    return next(filter(is_inexact, dtypes), dtypes[0])


def _repeat(call: Call) -> None:
    __tracebackhide__ = True
    try:
        op = operator_named(call.op)
    except KeyError:
        pytest.fail(f"there is no operator {call.op}: --import the file that defines it", False)
    if op.is_snippet or op.is_triton:
        pytest.fail("its arguments are code, and a file of saved calls may run none", False)
    # It was adjusted before it was saved.
    source = CallSource(replace(op, adjust=None, adjust_backward=None), _dtype(call), call.backward)
    card = Scorecard(source, Eager(current_target().device))
    with card.scoring():
        if expected := card.reference(call):
            card.try_call(expected, form=call.form)
