"""The parts of a reproducer before and after its call: the imports, and the check."""

import math
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from torch_conform.calls import agree, widened
from torch_conform.calls.float8 import FORMATS
from torch_conform.device import settings
from torch_conform.device.adapter import Adapter
from torch_conform.ops.spec import OpSpec
from torch_conform.options import DeviceChoice, is_file_name
from torch_conform.oracle.compare import Reference, difference
from torch_conform.repro.definitions import definitions_of
from torch_conform.repro.source import tensor_source

_MOST_SHOWN = 32
_SHOWN_OF_MANY = 8
#: Those of the standard library that a script may use.
MODULES = ("base64", "faulthandler", "importlib", "os", "sys", "tempfile", "zlib")


def set_up(adapter: Adapter, choice: DeviceChoice, op: OpSpec) -> Iterator[str]:
    """The lines that load the back end and set its flags, as the test run had them."""
    for name, value in adapter.environment.items():
        if op.is_triton or not name.startswith("TRITON"):
            yield f"os.environ.setdefault({name!r}, {value!r})"
    for module in dict.fromkeys((*choice.imports, *adapter.imports, *op.imports)):
        if is_file_name(module):
            yield f"sys.path.append({str(Path(module).parent)!r})"
            yield f"{_bound_name(module)}importlib.import_module({Path(module).stem!r})"
        else:
            yield f"import {module}"
    yield from adapter.script_lines
    if op.family and op.family.multiplies_matrices:
        shared = settings.REDUCED_PRECISION if adapter.device_type == "cuda" else []
        if names := [flag.name for flag in (*shared, *adapter.precision_flags()) if flag.read()]:
            yield " = ".join([*names, "False"])
    if op.is_program and not (op.is_snippet or op.is_triton):
        yield from dict.fromkeys(definitions_of(op.function))


def _bound_name(file: str) -> str:
    """A custom operator's call may go through the module's name."""
    return f"{Path(file).stem} = " if Path(file).stem.isidentifier() else ""


def imports_for(lines: list[str]) -> str:
    text = "\n".join(lines)
    used = [name for name in MODULES if any(f"{at}{name}." in f"\n{text}" for at in "\n (")]
    return f"import {', '.join([*used, 'torch'])}"


def check(expression: str, actual: Tensor, wanted: Reference) -> list[str]:
    """Lines that show both values, and fail for `actual` but for nothing within the bound."""
    if (actual.dtype, actual.shape) != (wanted.dtype, wanted.value.shape):
        return [
            f"actual = {expression}.dtype, list({expression}.shape)",
            f"expected = {wanted.dtype}, {list(wanted.value.shape)}",
            _PRINT,
            "assert actual == expected",
        ]
    selection, got, wanted = _shown(actual, wanted)
    source = f"({expression})" if " " in expression and "(" not in expression else expression
    largest, error = _largest_bound(wanted), _largest_error(got, wanted)
    # Room for the rounding of what is written here, if the error leaves any.
    allowed = min(2 * largest, (largest + error) / 2)
    is_exact = not allowed and difference(wanted.value.to(got.dtype), wanted) is None
    is_float8 = got.dtype in FORMATS  # which `assert_close` cannot compare
    expected = (
        wanted.value.to(torch.float32 if is_float8 else got.dtype) if is_exact else wanted.value
    )
    return [
        f"actual = {source}.detach().cpu(){'.float()' * is_float8}{selection}",
        f"expected = {tensor_source(expected)}",
        _PRINT,
        f"torch.testing.assert_close(actual, expected, rtol=0, atol={allowed:.3g}, equal_nan=True"
        + (")" if is_exact else ", check_dtype=False)"),
    ]


_PRINT = 'print(f"actual:   {actual}\\nexpected: {expected}")'


def _shown(actual: Tensor, wanted: Reference) -> tuple[str, Tensor, Reference]:
    """As much as one tolerance can judge and a person can read: all, a stretch or one element."""
    bound = wanted.bound.expand(actual.shape)
    flat = Reference(wanted.value.flatten(), bound.flatten(), wanted.dtype)
    got = actual.flatten()
    worst = int((_errors(got, flat) / flat.bound).nan_to_num(0.0).argmax())
    if got.numel() <= _MOST_SHOWN and _largest_error(got, flat) > 2 * _largest_bound(flat):
        return "", actual, wanted
    start = worst - worst % _SHOWN_OF_MANY
    window = slice(start, start + _SHOWN_OF_MANY)
    if not _largest_error(got[window], flat[window]) > 2 * _largest_bound(flat[window]):
        window = slice(worst, worst + 1)
    return f".flatten()[{window.start}:{window.stop}]", got[window], flat[window]


def _errors(got: Tensor, wanted: Reference) -> Tensor:
    wide, value = widened(got), wanted.value
    is_same = agree(wide, value)
    if not (wide.is_floating_point() or wide.is_complex()):
        return torch.where(is_same, 0.0, math.inf)
    return (wide - value).abs().nan_to_num(math.inf, math.inf).masked_fill(is_same, 0)


def _largest_error(got: Tensor, wanted: Reference) -> float:
    return float(_errors(got, wanted).max())


def _largest_bound(wanted: Reference) -> float:
    return float(wanted.bound.max())
