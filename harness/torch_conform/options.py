"""What to test and on what: the options that `torch-conform run` and bare pytest share."""

import argparse
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Self

from torch_conform.errors import UsageError, unknown

LEVELS = ("smoke", "standard", "full")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600}
_DTYPE_ALIASES = {
    **dict.fromkeys(("half", "fp16"), "float16"),
    **dict.fromkeys(("float", "fp32"), "float32"),
    **dict.fromkeys(("double", "fp64"), "float64"),
    "bf16": "bfloat16",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "short": "int16",
    "int": "int32",
    "long": "int64",
}


@dataclass(frozen=True)
class DeviceChoice:
    name: str | None = None  # an adapter's name or file, or a device type; None to detect one
    cards: tuple[int, ...] = ()  # empty for all
    imports: tuple[str, ...] = ()
    required: tuple[str, ...] = ()  # capabilities that the device must have
    compile_backend: str | None = None  # in place of the adapter's

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        name, cards = split_cards(arguments.device) if arguments.device is not None else (None, ())
        imports = tuple(_absolute_if_file(module) for module in arguments.imports or ())
        required = tuple(sorted(set(map(unaliased, arguments.require or ()))))
        return cls(name, cards, imports, required, arguments.compile_backend)


@dataclass(frozen=True)
class Selection:
    level: str = "standard"
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    seed: int = 0
    no_fallback: bool = False
    as_cuda: bool = False

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        dtypes = {name.lower().removeprefix("torch.") for name in arguments.dtype or ()}
        return cls(
            level=arguments.level or cls.level,
            ops=tuple(sorted(set(arguments.op or ()))),
            dtypes=tuple(sorted(dtypes)),
            seed=arguments.seed or cls.seed,
            no_fallback=bool(arguments.no_fallback),
            as_cuda=bool(getattr(arguments, "as_cuda", False)),
        )


def unaliased(name: str) -> str:
    """Returns a dtype's usual name: 'float32' for 'torch.float' or 'fp32'. Other names stay."""
    return _DTYPE_ALIASES.get(name := name.removeprefix("torch."), name)


def user_path(text: str | Path) -> Path:
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - it tolerates an unknown user


def is_file_name(name: str) -> bool:
    return name.endswith(".py") or "/" in name


def _absolute_if_file(name: str) -> str:
    if not is_file_name(name):
        return name
    path = user_path(name)
    if not path.is_file():
        raise UsageError(f"no such file: {name}")
    return str(path.resolve())


def split_cards(text: str) -> tuple[str, tuple[int, ...]]:
    """Splits text such as 'npu:0,2' into the device 'npu' and its cards 0 and 2."""
    name, colon, numbers = text.strip().rpartition(":")
    if not colon or is_file_name(numbers):
        name, colon = text.strip(), ""
    if not name or (colon and not re.fullmatch(r"\s*[0-9]+\s*(,\s*[0-9]+\s*)*", numbers)):
        raise UsageError(f"--device '{text}' should look like cuda, cuda:1 or npu:0,1,2")
    cards = sorted({int(number) for number in numbers.split(",")}) if colon else []
    return _absolute_if_file(name), tuple(cards)


def check_level(name: str) -> str:
    if name.lower() not in LEVELS:
        raise argparse.ArgumentTypeError(unknown("level", name, LEVELS))
    return name.lower()


def duration(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smh])", text.strip().lower())
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"'{text}' should look like 90s, 30m or 2h")
    return float(match[1]) * _SECONDS_IN[match[2]]


def add_device_options(add: Callable[..., object]) -> None:
    """Defines the device's options with argparse's `add_argument` or pytest's `addoption`."""
    add(
        "--device",
        metavar="NAME",
        help="cpu, cuda, rocm, npu, xpu, mps, any torch device type, or an adapter's file; "
        "cuda:1 or npu:0,1,2 choose cards (default: the one accelerator found, else cpu)",
    )
    add(
        "--import",
        dest="imports",
        action="append",
        metavar="MODULE",
        help="import this module or file before the device is used; may be repeated",
    )
    add(
        "--require",
        action="append",
        metavar="CAPABILITY",
        help="fail, rather than skip, if the device lacks this; may be repeated",
    )
    add(
        "--compile-backend",
        metavar="NAME",
        help="the back end of torch.compile to test (default: the adapter's)",
    )


def add_selection_options(add: Callable[..., object]) -> None:
    add("--level", type=check_level, help="smoke, standard (default) or full")
    add("--op", action="append", metavar="NAME", help="only this operator; may be repeated")
    add("--dtype", action="append", metavar="NAME", help="only this dtype; may be repeated")
    add("--seed", type=int, metavar="N", help="varies every test's inputs (default: 0)")
    add(
        "--no-fallback",
        action="store_true",
        default=None,
        help="fail a test in which the back end runs an operator on the CPU",
    )
    add(
        "--as-cuda",
        action="store_true",
        default=None,
        help="run tests that were written for CUDA on this device; the shipped suites ignore it",
    )
    add(
        "--expect",
        action="append",
        type=Path,
        metavar="FILE",
        help="a file of known failures; may be repeated",
    )
