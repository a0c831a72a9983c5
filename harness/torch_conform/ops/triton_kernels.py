"""A Triton kernel, as text, that is tested as one operator.

The text is an argument of the call, so it can be generated, shrunk and printed like any other.
"""

import ast
import hashlib
import linecache
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_conform.calls import Call, describe_tensor
from torch_conform.ops.snippets import names_in
from torch_conform.ops.spec import OpSpec
from torch_conform.ops.tl.element_types import TYPES, type_of_argument
from torch_conform.ops.tl.elementwise import IGNORES, PROPAGATES
from torch_conform.ops.tl.launches import MEANINGS, ReferenceLaunch
from torch_conform.ops.tl.memory import Buffer, Pointer
from torch_conform.ops.tl.tiles import Tile

#: The tensors whose names begin so are a kernel's results.
RESULT = "OUT"
_ALLOCATOR = (
    "triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))"
)


class TritonKernel(NamedTuple):
    """A kernel's body and how it is launched. The functions that the body defines precede it."""

    body: str
    grid: tuple[int, ...] = (1,)
    constants: tuple[str, ...] = ()  # the operands that are `tl.constexpr`
    options: Mapping[str, Any] = {}  # such as `num_warps`

    def call(self, **operands: Any) -> Call:
        """Its call, with those of these operands that it uses."""
        used = names_in(self.body)
        kept = {name: value for name, value in operands.items() if name in used}
        return Call((*self[:-1], dict(self.options)), kept)

    def imports(self) -> Iterator[str]:
        yield from ("import triton", "import triton.language as tl")
        if "libdevice" in names_in(self.body):
            yield "from triton.language.extra import libdevice"

    def definition(self, operands: Iterable[str]) -> str:
        """The source of the function `kernel`, after those that it calls."""
        parameters = (name + ": tl.constexpr" * (name in self.constants) for name in operands)
        return _definition(self.body, ", ".join(parameters))

    def launch_lines(self, arguments: Iterable[str]) -> list[str]:
        words = [*arguments, *(f"{key}={value!r}" for key, value in self.options.items())]
        needs_memory = "make_tensor_descriptor" in self.body
        return [*[_ALLOCATOR] * needs_memory, f"kernel[{self.grid}]({', '.join(words)})"]

    def described(self, call: Call) -> Iterator[str]:
        """For people: its source, and its launch with the call's arguments."""
        arguments = (
            f"{name}={describe_tensor(x) if isinstance(x, Tensor) else x}"
            for name, x in call.kwargs.items()
        )
        yield from (*self.definition(call.kwargs).splitlines(), self.launch_lines(arguments)[-1])

    def reference(
        self, operands: Mapping[str, Any], is_exact: bool = True, **names: Any
    ) -> ReferenceLaunch:
        """Runs each program by the stated meanings, and writes to the tensors, which are dense."""
        launch = ReferenceLaunch((*self.grid, 1, 1)[:3], is_exact)
        exec(_compiled(self.definition(operands)), scope := reference_scope() | names)
        with launch.running():
            given = [x if k in self.constants else as_argument(x) for k, x in operands.items()]
            for program in np.ndindex(launch.grid):
                launch.program = program
                scope["kernel"](*given)
            for pointer in (x for x in given if isinstance(x, Pointer)):
                pointer.buffer.write_back()
        return launch


@lru_cache(maxsize=256)
def _definition(body: str, parameters: str) -> str:
    parts, lines = [], []
    for statement in ast.parse(body).body:
        if not isinstance(statement, ast.FunctionDef):
            lines.append(ast.unparse(statement))
        else:
            parts.append("@triton.jit\n" * (not statement.decorator_list) + ast.unparse(statement))
    indented = textwrap.indent("\n".join(lines), "    ")
    return "\n\n".join([*parts, f"@triton.jit\ndef kernel({parameters}):\n{indented}\n"])


@lru_cache(maxsize=256)
def _compiled(source: str) -> Any:
    return compile(source, "<kernel>", "exec")


def as_argument(value: Any) -> Any:
    """What the reference's kernel gets for an argument of its launch."""
    if isinstance(value, Tensor):
        return Pointer(Buffer(value), TYPES[value.dtype], np.zeros((), dtype=int))
    return None if value is None else Tile(value, type_of_argument(value))


def reference_scope() -> dict[str, Any]:
    """The globals of a kernel, with the stated meanings in Triton's place."""

    def module(name: str, **more: Any) -> SimpleNamespace:
        members = {k.partition(".")[2]: f for k, f in MEANINGS.items() if k.startswith(f"{name}.")}
        return SimpleNamespace(**members, **more)

    tl = module(
        "tl",
        math=module("tl"),
        constexpr=None,
        pointer_type=lambda dtype: dtype,
        PropagateNan=SimpleNamespace(ALL=PROPAGATES, NONE=IGNORES),
        **{each.name: each for each in TYPES.values()},
    )
    triton = SimpleNamespace(jit=lambda function=None, **_: function or (lambda later: later))
    return {"tl": tl, "libdevice": module("libdevice"), "triton": triton, "range": tl.range}


def defined(source: str, scope: dict[str, Any]) -> dict[str, Any]:
    """Runs the source in the scope, so that Triton can read a function's text back."""
    name = f"<triton-{hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope.setdefault("__name__", "kernel")
    exec(compile(source, name, "exec"), scope)
    return scope


@lru_cache(maxsize=64)
def module_of(source: str) -> dict[str, Any]:
    """Calls of one text share a function, and so Triton's cache of its specialisations."""
    return defined(source, {"torch": torch})


def _results(operands: Mapping[str, Any]) -> tuple[Tensor, ...]:
    return tuple(x for name, x in operands.items() if name.startswith(RESULT))


def launch(*args: Any, **operands: Any) -> tuple[Tensor, ...]:
    kernel = TritonKernel(*args)
    scope = module_of("\n".join([*kernel.imports(), kernel.definition(operands)]))
    device = next(x.device for x in operands.values() if isinstance(x, Tensor))
    exec("\n".join(kernel.launch_lines(operands)), scope | operands | {"device": device})
    return _results(operands)


def _by_the_meanings(is_exact: bool) -> Callable[..., tuple[Tensor, ...]]:
    def reference(*args: Any, **operands: Any) -> tuple[Tensor, ...]:
        TritonKernel(*args).reference(operands, is_exact)
        return _results(operands)

    return reference


#: Its results may be as far from the float64 ones as rounding each step explains.
ROUNDED = OpSpec(
    "triton_kernel",
    launch,
    reference=_by_the_meanings(is_exact=False),
    is_program=True,
    is_triton=True,
    takes_device=False,
    widens=True,
    usual_dtypes=frozenset(TYPES),
)
#: The language fixes every bit of its results, but for a zero's sign.
EXACT = replace(
    ROUNDED, name="exact_triton_kernel", reference=_by_the_meanings(True), in_own_dtype=True
)
WITH_SIGNED_ZEROS = replace(EXACT, name="signed_triton_kernel", signs_zeros=True)
TRITON_KERNELS = {op.name: op for op in (ROUNDED, EXACT, WITH_SIGNED_ZEROS)}
