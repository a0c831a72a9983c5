"""The faults that can be planted, read from faults/KIND.toml. This module does not import torch."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from torch_conform.compat import tomllib
from torch_conform.errors import UsageError, did_you_mean

FAULTS_VARIABLE = "TORCH_CONFORM_SIM_FAULTS"
#: A file to which each fault adds a line as it fires: its name, a tab, and the running test.
LOG_VARIABLE = "TORCH_CONFORM_SIM_LOG"
#: A folder in which a poisoned card leaves a mark, and so stays bad for later processes.
DAMAGE_VARIABLE = "TORCH_CONFORM_SIM_DAMAGE"


@dataclass(frozen=True)
class Fault:
    """A defect that can be planted in the simulated device, or in Triton's interpreter.

    `when`, `gives` and `does` are Python expressions; planting.py, compiler.py and interpreter.py
    say what they can use.
    """

    name: str
    kind: str
    summary: str
    #: Lines of torch or Triton. The value of the last is right on a healthy device, not with this.
    witness: str
    #: The aten operators that it is planted in, in all their forms.
    kernels: Sequence[str] = ()
    #: For a miscompile: the aten operators whose nodes in a compiled graph it is planted in.
    nodes: Sequence[str] = ()
    #: For a fault of Triton's interpreter: the methods of its builder, or `Class.method`.
    methods: Sequence[str] = ()
    #: The public report on which it is modelled, if any, as OWNER/REPOSITORY#NUMBER on GitHub.
    report: str = ""
    when: str = "True"
    #: The wrong values of the result, or a tuple of those of the first results.
    gives: str | None = None
    #: What happens in place of the call.
    does: str | None = None
    #: The `op_db` entries that reach it, and the suites that do, by default the operator suite.
    ops: Sequence[str] = ()
    suites: Sequence[str] = ()
    #: Narrows those suites, as -k does.
    keyword: str = "test"
    #: Whether it can spoil later tests, in which it does not fire.
    lingers: bool = False
    #: Whether `selfcheck --quick` plants it. It must then fire in float32.
    quick: bool = False


@cache
def all_faults() -> dict[str, Fault]:
    return {
        name: Fault(name, path.stem, **fields)
        for path in sorted(Path(__file__).with_name("faults").glob("*.toml"))
        for name, fields in tomllib.loads(path.read_text(encoding="utf-8")).items()
    }


def named_faults(names: Iterable[str]) -> list[Fault]:
    faults = []
    for name in dict.fromkeys(names):
        if name not in all_faults():
            hint = did_you_mean(name, all_faults())
            raise UsageError(
                f"unknown fault '{name}'.{hint} `torch-conform selfcheck --list` names them all."
            )
        faults.append(all_faults()[name])
    return faults


def chosen_faults() -> list[Fault]:
    names = (name.strip() for name in os.environ.get(FAULTS_VARIABLE, "").split(","))
    return named_faults(filter(None, names))
