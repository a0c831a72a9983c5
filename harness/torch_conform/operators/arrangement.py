"""How an operator is called, and how its tensors lie in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from torch_conform.operators.calls import Call
from torch_conform.operators.memory import Placement


class Form(Enum):
    FUNCTION = ""
    IN_PLACE = "in place"
    OUT = "out="


@dataclass(frozen=True)
class Arrangement:
    form: Form = Form.FUNCTION
    operands: Mapping[int, Placement] = field(default_factory=dict)
    outer: Placement = Placement.AS_GIVEN  # of the `out=` tensors or the incoming gradients

    def __str__(self) -> str:
        parts = [self.form.value, *(f"operand {i} {p.value}" for i, p in self.operands.items())]
        if self.outer is not Placement.AS_GIVEN:
            parts += [f"{'out' if self.form is Form.OUT else 'the gradient'} {self.outer.value}"]
        return ", ".join(filter(None, parts))


PLAINLY = Arrangement()


@dataclass(frozen=True)
class Case:
    """All that it takes to make one call on a device."""

    op: str
    call: Call
    arrangement: Arrangement
    backward: bool
