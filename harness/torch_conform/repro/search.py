"""Finds a sketch that fails as the test did, shrinks it, and writes it down.

`repro` runs this in a process of its own, which computes on the CPU and never touches the device.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from torch_conform.device import registry
from torch_conform.operators import trail
from torch_conform.operators.arrangement import Case
from torch_conform.operators.catalog import operators
from torch_conform.operators.expected import NotApplicableError
from torch_conform.options import DeviceChoice
from torch_conform.oracle.compare import difference
from torch_conform.oracle.reference import BrokenReferenceError
from torch_conform.repro import script, shrink
from torch_conform.repro.experiment import Laboratory
from torch_conform.repro.program import Program
from torch_conform.repro.sketch import ONES, Sketch, Watch
from torch_conform.repro.spelling import UnspeakableError
from torch_conform.results.signature import signature_of

_SECONDS_TO_SHRINK = 60
_SECONDS_OF_A_HANG = 10
_MOST_EARLIER_CALLS = 12


@dataclass(frozen=True)
class Failure:
    sketch: Sketch
    symptom: str
    lines: list[str]
    expects_nan: bool = False


def reproducer(folder: Path, choice: DeviceChoice, kind: str, device: str, may_fork: bool) -> str:
    """`folder` holds the test's trail. Raises `UnspeakableError` with the reason."""
    if not (cases := trail.saved(folder)):
        raise UnspeakableError("it failed before it called the operator")
    adapter, _ = registry.load(choice)
    name = adapter.device_type + "".join(f":{card}" for card in choice.cards[:1])
    set_up = list(script.set_up(adapter, choice, operators()[cases[-1].op]))
    everything = "import base64, importlib, os, sys, zlib, torch"
    laboratory = Laboratory([everything, *set_up, f"device = {name!r}"], may_fork)
    attempts = (_attempt(laboratory, sketch) for sketch in _starts(cases, kind))
    if not (failure := next(filter(None, attempts), None)):
        raise UnspeakableError("its call does not fail alone, or no one result shows the failure")
    failure = _shrunk(laboratory, failure)
    if failure.symptom == "hangs":
        set_up.append(f"faulthandler.dump_traceback_later({6 * _SECONDS_OF_A_HANG}, exit=True)")
    lines = [*set_up, f"\ndevice = sys.argv[1] if len(sys.argv) > 1 else {name!r}", *failure.lines]
    title = f"# {cases[-1].op} {failure.symptom}\n# on {device}. A right device exits with 0."
    title = re.sub(r"coding(?=[:=])", "coding ", title)  # or Python takes it for the encoding
    return "\n".join([title, script.imports_for(lines), *lines])


def _starts(cases: list[Case], kind: str) -> Iterator[Sketch]:
    """The call alone and then, for a back end that remembers, after another."""
    *earlier, last = cases
    alone = Sketch(last)
    yield alone
    if kind in ("aliasing", "strides"):
        yield replace(alone, watch=Watch(kind))
    if last.backward:
        yield replace(alone, gradient=ONES)
    else:
        yield replace(alone, warms_up=True)
    others = {id(case.call): case for case in reversed(earlier) if case.call is not last.call}
    for case in list(others.values())[:_MOST_EARLIER_CALLS]:
        yield replace(alone, before=case)


def _attempt(
    laboratory: Laboratory, sketch: Sketch, tried: set[int] | None = None
) -> Failure | None:
    try:
        program = Program(sketch)
    except (NotApplicableError, BrokenReferenceError):
        return None
    if tried is not None:
        if (text := hash(tuple(program.lines))) in tried:
            return None
        tried.add(text)
    expressions = [observation.expression for observation in program.observations]
    observed = laboratory.run(program.lines, expressions, _SECONDS_OF_A_HANG)
    if observed.symptom:
        # What the CPU refuses too is a mistake in the sketch.
        if observed.symptom.startswith("raises") and not _cpu_accepts(laboratory, program):
            return None
        ending = [f'print("actual:", torch.as_tensor({each}).cpu())' for each in expressions[:1]]
        return Failure(sketch, observed.symptom, [*program.lines, *ending])
    for observation, actual in zip(program.observations, observed.values, strict=True):
        if difference(actual, wanted := observation.wanted(actual)):
            ending = script.check(observation.expression, actual, wanted)
            return Failure(
                sketch, "is wrong", [*program.lines, *ending], bool(wanted.value.isnan().any())
            )
    return None


def _cpu_accepts(laboratory: Laboratory, program: Program) -> bool:
    return not laboratory.run(['device = "cpu"', *program.lines], [], _SECONDS_OF_A_HANG).symptom


def _shrunk(laboratory: Laboratory, failure: Failure) -> Failure:
    deadline, symptom = time.monotonic() + _SECONDS_TO_SHRINK, signature_of(failure.symptom)
    tried: set[int] = set()
    candidates = shrink.plainer(failure.sketch)
    while time.monotonic() < deadline and (sketch := next(candidates, None)):
        plainer = _attempt(laboratory, sketch, tried)
        # A case so small that its answer is NaN would show some other defect.
        is_alike = plainer and plainer.expects_nan <= failure.expects_nan
        if plainer and is_alike and signature_of(plainer.symptom) == symptom:
            failure, candidates = plainer, shrink.plainer(sketch)
    return failure
