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

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        name, cards = split_cards(arguments.device) if arguments.device is not None else (None, ())
        imports = tuple(_absolute_if_file(module) for module in arguments.imports or ())
        return cls(
            name, cards, imports, tuple(sorted(set(map(unaliased, arguments.require or ()))))
        )


@dataclass(frozen=True)
class Selection:
    level: str = "standard"
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    seed: int = 0
    no_fallback: bool = False

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        dtypes = {name.lower().removeprefix("torch.") for name in arguments.dtype or ()}
        return cls(
            level=arguments.level or cls.level,
            ops=tuple(sorted(set(arguments.op or ()))),
            dtypes=tuple(sorted(dtypes)),
            seed=arguments.seed or cls.seed,
            no_fallback=bool(arguments.no_fallback),
        )


def unaliased(name: str) -> str:
    """'torch.float' and 'fp32' are 'float32'. A name that is no dtype's stays as it is."""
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
    """'npu:0,2' is the device 'npu' and its cards 0 and 2."""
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


def add_device_options(add: Callable[..., object]) -> None:
    """`add` is argparse's `add_argument` or pytest's `addoption`."""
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
        "--expect",
        action="append",
        type=Path,
        metavar="FILE",
        help="a file of known failures; may be repeated",
    )
