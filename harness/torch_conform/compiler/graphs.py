"""Draws a program of several operators, with views, writes and several outputs, as a snippet.

Each statement is run as it is drawn, and kept only if torch accepts it and its values stay small.
A program of floats branches only on values that no rounding has touched, so its bound stays tight.
"""

import math
import random
import zlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call
from torch_conform.calls.seeds import seeded
from torch_conform.calls.values import Draw
from torch_conform.ops.snippets import Snippet, names_in, variables_after
from torch_conform.oracle.isolation import reference_work

FEWEST_OPERATORS, MOST_OPERATORS = 3, 30

# The fields of a template: `a` is a value, and `b` and `c` broadcast with it; `m` is a mask for it;
# `d` and `e` are two of its dimensions; `n` is the size of `d`, `k` a place in it and `i` an index
# of places; `s` is a number; `t` is as `a`, but may be written to.
_POINTWISE = (
    *("{a} + {b}", "{a} - {b}", "{a} * {b}", "-{a}", "{a} * {s}", "{s} - {a}", "{a} + {s}"),
    *("{a}.abs()", "{a}.relu()", "torch.maximum({a}, {b})", "torch.minimum({a}, {b})"),
    *("{a}.clamp(-1, 2)", "torch.add({a}, {b}, alpha={s})", "torch.where({m}, {a}, {b})"),
    *("{a}.masked_fill({m}, {s})", "{a} * {m}", "torch.addcmul({a}, {b}, {c})", "{a}.square()"),
    *("torch.full_like({a}, {s})", "{a}.clone()"),
)
_REDUCTIONS = (
    *("{a}.sum({d})", "{a}.sum({d}, keepdim=True)", "{a}.sum(({d}, {e}))", "{a}.sum()"),
    *("{a}.amax({d}, keepdim=True)", "{a}.amin({d})", "{a}.cumsum({d})"),
)
_VIEWS = (
    *("{a}.transpose({d}, {e})", "{a}.movedim({d}, {e})", "{a}.unsqueeze({d})", "{a}.squeeze({d})"),
    *("{a}.select({d}, {k})", "{a}.narrow({d}, {k}, {n} - {k})", "{a}[..., ::2]", "{a}[1:]"),
    *("{a}.diagonal(0, {d}, {e})", "{a}.chunk(2, {d})[-1]", "{a}.expand_as({b})"),
    *("{a}.unfold({d}, 2, 2)", "{a}.unbind({d})[{k}]"),
)
# Whether these copy depends on strides, which a back end may choose, so nothing writes to them.
_RESHAPES = ("{a}.flatten()", "{a}.reshape({n}, -1)", "{a}.reshape(-1, {n})", "{a}.contiguous()")
_MOVES = (
    *("torch.cat([{a}, {b}], {d})", "torch.stack([{a}, {b}], {d})", "{a}.flip({d})"),
    *("{a}.roll({k}, {d})", "F.pad({a}, (1, 2), value={s})", "F.pad({a}, (-1, 1))", "{a}.tril()"),
    *("{a}.index_select({d}, {i})", "{a}.index_add({d}, {i}, {b}.index_select({d}, {i}))"),
    *("{a}.repeat_interleave(2, {d})", "{a}.select_scatter({b}.select({d}, 0), {d}, {k})"),
)
_WRITES = (
    *("{t}.add_({b})", "{t}.mul_({s})", "{t}.copy_({b})", "{t}.copy_({t}.flip({d}))", "{t}.neg_()"),
    *("{t}.select({d}, {k}).fill_({s})", "{t}.masked_fill_({m}, {s})", "{t}.clamp_(min=0)"),
    *("{t}.index_fill_({d}, {i}, {s})", "{t}.sub_({t}.sum({d}, keepdim=True))", "{t}.zero_()"),
)
_OF_FLOATS = (
    *("{a}.tanh()", "{a}.sigmoid()", "{a}.sin()", "{a}.exp()", "F.gelu({a})", "F.silu({a})"),
    *("{a} / {s}", "{a} / ({b}.abs() + 1)", "({a}.square() + 1).rsqrt()", "({a}.abs() + 1).log()"),
    *("{a}.mean({d}, keepdim=True)", "{a}.softmax({d})", "{a}.log_softmax({d})", "{a} @ {b}.mT"),
    *("{a}.logsumexp({d})", "{a}.var({d}, correction=0)", "{a}.mT @ {b}"),
    "F.layer_norm({a}, {a}.shape[-1:], eps=0.1)",
)
_OF_INTEGERS = (
    *("{a} // {s}", "{a} % {s}", "torch.div({a}, {s}, rounding_mode='trunc')", "{a}.fmod({s})"),
    *("{a} // ({b}.abs() + 1)", "{a} & {b}", "{a} | {s}", "{a} ^ {b}", "~{a}", "{a} >> 1"),
    *("{a} << 2", "{a}.sign()", "{a}.argmax({d})", "{a}.sort({d}).values", "{m}.sum({d})"),
    *("{a}.cummax({d}).values", "{a}.to(torch.int8).to({a}.dtype)"),
    "{a} + torch.arange({a}.shape[-1], device={a}.device)",
)
_SIZES = (1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 64)
_MOST_ELEMENTS, _MOST_ATTEMPTS, _MOST_SHUFFLES = 2**13, 600, 8
_LARGEST_FLOAT, _LARGEST_INTEGER = 100, 2**14  # so that no product of two overflows


@dataclass
class _Builder:
    """A program so far, and the tensors that its names stand for."""

    choices: random.Random
    operands: dict[str, Tensor]
    backward: bool

    def __post_init__(self) -> None:
        self.lines: list[str] = []
        self._values = self._run([])
        self._reshaped: set[str] = set()
        self._written: set[str] = set()
        self._is_float = self.operands["x"].is_floating_point()

    def try_a_statement(self) -> None:
        own = _OF_FLOATS if self._is_float else _OF_INTEGERS
        kinds = (_POINTWISE, own, _REDUCTIONS, _VIEWS, _RESHAPES, _MOVES, _WRITES)
        (kind,) = self.choices.choices(kinds, (5, 5, 2, 4, 1, 3, 4))
        template, name = self.choices.choice(kind), f"v{len(self.lines)}"
        if not (fields := self._fields(writes=kind is _WRITES)):
            return
        line = template.format_map(fields)
        line = line if kind is _WRITES else f"{name} = {line}"
        try:
            values = self._run([*self.lines, line])
        except (RuntimeError, IndexError):
            return
        if all(map(self._is_small, values.values())):
            self.lines.append(line)
            self._values = values
            self._reshaped |= {name, fields["a"]} if kind is _RESHAPES else set()
            self._written |= {fields["t"]} if kind is _WRITES else set()

    def shuffle_operands(self) -> None:
        """Puts their values in another order, if one is found in which every value stays small."""
        for _ in range(_MOST_SHUFFLES):
            operands = {name: _shuffled(x) for name, x in self.operands.items()}
            starts = ("\n".join(self.lines[: end + 1]) for end in range(len(self.lines)))
            values = (x for start in starts for x in variables_after(start, operands).values())
            if all(map(self._is_small, values)):
                self.operands = operands
                return

    def snippet(self) -> Snippet:
        """It returns each value that nothing reads or that is written to, and a few others."""
        read = names_in(*(line.partition(" = ")[2] for line in self.lines))
        made = [name for name in self._values if name not in self.operands]
        outputs = [name for name in made if name not in read or self.choices.random() < 0.15]
        return Snippet("\n".join([*self.lines, ", ".join(outputs or ["x + 1"])]))

    def _fields(self, writes: bool) -> dict[str, Any] | None:
        pick, values = self.choices.choice, self._values
        numbers = [name for name, x in values.items() if name not in ("mask", "index")]
        # Mostly a recent one, so that programs are deep.
        a = pick(numbers[-3:] if self.choices.random() < 0.6 else numbers)
        x = values[a]
        if not x.dim() or (writes and not self._may_write(a)):
            return None
        # What a kernel reads from the memory that it writes is not defined.
        others = [n for n in numbers if _broadcasts(x, values[n])]
        if not (others := [n for n in others if not (writes and self._share(a, n))]):
            return None
        d, e = self.choices.sample(range(-x.dim(), 0), 2) if x.dim() > 1 else (0, 0)
        scalars = (2, -3, 0.5, -1.5, 0.1, 1) if self._is_float else (2, -3, 5, -1, 8)
        fields = {"a": a, "t": a, "b": pick(others), "c": pick(others), "d": d, "e": e}
        fields |= {"n": x.shape[d], "k": self.choices.randrange(x.shape[d]), "s": pick(scalars)}
        return fields | {"i": f"(index % {x.shape[d]})", "m": self._mask(x, numbers)}

    def _mask(self, like: Tensor, numbers: list[str]) -> str:
        exact = [n for n in self.operands if not any(self._share(n, w) for w in self._written)]
        fitting = [n for n in numbers if _broadcasts(like, self._values[n])]
        masks = [f"({n} > 0)" for n in fitting if n in exact or not self._is_float]
        return self.choices.choice(["mask", *masks])

    def _may_write(self, name: str) -> bool:
        x = self._values[name]
        is_expanded = any(
            size > 1 and not step for size, step in zip(x.shape, x.stride(), strict=True)
        )
        return not is_expanded and not any(self._share(name, each) for each in self._reshaped)

    def _share(self, one: str, other: str) -> bool:
        return self._values[one].untyped_storage() is self._values[other].untyped_storage()

    def _is_small(self, x: Tensor) -> bool:
        largest = _LARGEST_FLOAT if self._is_float else _LARGEST_INTEGER
        return (
            0 < x.numel() <= _MOST_ELEMENTS
            and x.dim() < 6
            and bool(x.double().abs().max() <= largest)
        )

    def _run(self, lines: list[str]) -> dict[str, Tensor]:
        """Raises if torch refuses a line, or a write spoils what the backward pass needs."""
        values = variables_after("\n".join(lines), self.operands)
        if self.backward:
            sum(x.sum() for x in values.values() if x.requires_grad).backward()  # type: ignore[union-attr]
        return values


def _shuffled(x: Tensor) -> Tensor:
    return x.detach().take(torch.randperm(x.numel()).view(x.shape)).requires_grad_(x.requires_grad)


def _broadcasts(one: Tensor, other: Tensor) -> bool:
    pairs = zip(reversed(one.shape), reversed(other.shape), strict=False)
    return all(first == second or 1 in (first, second) for first, second in pairs)


@reference_work
def drawn_program(dtype: torch.dtype, backward: bool = False, name: str | None = None) -> Call:
    """A call of a program, from torch's random state. With a name, only the values are from it."""
    if name is None:
        builder = _built(dtype, backward)
    else:
        with seeded(zlib.crc32(name.encode())):
            builder = _built(dtype, backward)
        builder.shuffle_operands()
    return builder.snippet().call(**builder.operands)


def _built(dtype: torch.dtype, backward: bool) -> _Builder:
    choices = random.Random(int(torch.randint(2**62, ())))
    while math.prod(shape := choices.choices(_SIZES, k=choices.randint(2, 4))) > _MOST_ELEMENTS / 4:
        pass
    draw = Draw(dtype, backward)
    operands = {
        "x": draw(*shape),
        "y": draw(*shape),
        "z": draw(*shape[choices.randint(1, len(shape) - 1) :]),
    }
    operands |= {
        "mask": draw.mask(*shape),
        "index": torch.randint(-99, 100, (choices.randint(1, 9),)),
    }
    builder, length = (
        _Builder(choices, operands, backward),
        choices.randint(FEWEST_OPERATORS, MOST_OPERATORS),
    )
    for _ in range(_MOST_ATTEMPTS):
        if len(builder.lines) < length:
            builder.try_a_statement()
    return builder
