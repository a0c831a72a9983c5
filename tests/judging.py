"""Asks the judge about one call of an operator, as the operator suite would make it."""

from torch_conform.calls import Call
from torch_conform.cases.source import CallSource
from torch_conform.ops.op_db import operators
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.judge import judge
from torch_conform.oracle.verdict import Match


def completed(name, *args, backward=False, **kwargs):
    return CallSource(operators()[name], args[0].dtype, backward).completed(Call(args, kwargs))


def expected_of(name, *args, backward=False, draw=None, **kwargs):
    call = completed(name, *args, backward=backward, **kwargs)
    return Expected(operators()[name], call, draw=draw)


def accepts(expected, index, actual):
    right = {
        label: x.to(expected.plain.values[label].dtype)
        for label, x in expected.estimate.values.items()
    }
    return isinstance(judge(expected, right | {list(right)[index]: actual}), Match)
