"""Finds a draft that fails as the test did, shrinks it, and writes it down.

`repro` runs this in a process of its own, which computes on the CPU and never touches the device.
"""

import importlib
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from torch_conform.calls import Call, Placement, UncheckableError
from torch_conform.calls.serialization import from_json, to_json
from torch_conform.device import registry
from torch_conform.execute.compiled import signature
from torch_conform.ops.op_db import operator_named
from torch_conform.options import DeviceChoice
from torch_conform.oracle.compare import difference
from torch_conform.oracle.isolation import BrokenReferenceError
from torch_conform.repro import recorded, script, shrink
from torch_conform.repro.compiled_source import backend_source
from torch_conform.repro.draft import ONES, Aspect, Draft
from torch_conform.repro.program import Program
from torch_conform.repro.source import NoScriptError
from torch_conform.repro.subprocesses import GARBLED, ScriptRunner
from torch_conform.results import subjects
from torch_conform.results.signature import signature_of

_SECONDS_TO_SHRINK = 60
_MOST_EARLIER_CALLS = 12


@dataclass(frozen=True)
class Failure:
    """A draft that fails on the device, and the lines that show it."""

    draft: Draft
    symptom: str
    lines: list[str]
    expects_nan: bool = False


def reproducer(
    files: list[Path],
    choice: DeviceChoice,
    kind: str,
    device: str,
    may_fork: bool,
    test_id: str,
    source: Path | None,
) -> tuple[str, str]:
    """Returns the script, and its call in JSON. May raise `NoScriptError`.

    files: a test's cases, up to the one that failed.
    source: the test's file, if it is a recording or may define a custom operator.
    """
    is_compiled, is_recorded = subjects.is_compiled(test_id), subjects.is_recorded(test_id)
    cases = [recorded.call_in(source, test_id)] if source and is_recorded else _read(files)
    adapter, _ = registry.load(choice)
    if source and source.suffix == ".py":
        sys.path.insert(0, str(source.parent))
        importlib.import_module(source.stem)
    name = adapter.device_type + "".join(f":{card}" for card in choice.cards[:1])
    op = operator_named(cases[-1].op)
    set_up = list(script.set_up(adapter, choice, op))
    imports, backend = backend_source(adapter) if is_compiled else ([], "")
    set_up += imports
    everything = f"import {', '.join(script.MODULES)}, torch"
    compiles = is_compiled or op.is_triton
    runner = ScriptRunner([everything, *set_up, f"device = {name!r}"], may_fork, compiles)
    starts = _compiled_starts(cases, backend) if is_compiled else _starts(cases, kind)
    starts = _kernel_starts(cases) if op.is_triton else starts
    starts = recorded.starts(cases[-1]) if is_recorded else starts
    attempts = (_attempt(runner, draft) for draft in starts)
    if not (failure := next(filter(None, attempts), None)):
        raise NoScriptError("its call does not fail alone, or no one result shows the failure")
    failure = _shrunk(runner, failure)
    if failure.symptom == "hangs":
        set_up.append(f"faulthandler.dump_traceback_later({6 * runner.seconds}, exit=True)")
    lines = [*set_up, f"\ndevice = sys.argv[1] if len(sys.argv) > 1 else {name!r}", *failure.lines]
    subject = "This kernel" if op.is_triton else "This program" if op.is_snippet else op.name
    subject += ", compiled," * is_compiled
    title = f"# {subject} {failure.symptom}\n# on {device}. A right device exits with 0."
    title = re.sub(r"coding(?=[:=])", "coding ", title)  # or Python takes it for the encoding
    return "\n".join([title, script.imports_for(lines), *lines]), to_json(failure.draft.call)


def _read(files: list[Path]) -> list[Call]:
    if not (texts := [file.read_text(encoding="utf-8") for file in files]):
        raise NoScriptError("it failed before it called the operator")
    if not texts[-1]:
        raise NoScriptError("an argument of its call is not data")
    return list(map(from_json, filter(None, texts[-1 - _MOST_EARLIER_CALLS :])))


def _starts(cases: list[Call], kind: str) -> Iterator[Draft]:
    """The call alone and then, for a back end that remembers, after another."""
    *earlier, last = cases
    alone = Draft(last)
    yield alone
    if kind in ("aliasing", "strides"):
        yield replace(alone, aspect=Aspect(kind))
    if last.backward:
        yield replace(alone, gradient=ONES)
    else:
        yield replace(alone, warms_up=True)
    yield from (replace(alone, before=(call,)) for call in reversed(earlier))


def _compiled_starts(cases: list[Call], backend: str) -> Iterator[Draft]:
    """The call alone, and then after the earlier calls of the same compiled function."""
    *earlier, last = cases
    yield (alone := Draft(last, backend=backend))
    if before := tuple(call for call in earlier if signature(call) == signature(last)):
        yield replace(alone, before=before, empties_cache=True)


def _kernel_starts(cases: list[Call]) -> Iterator[Draft]:
    """The launch alone, then between guard bands, then after each earlier one of its kernel."""
    *earlier, last = cases
    yield (alone := Draft(last, poisons=False))
    guarded = dict.fromkeys(range(len(last.tensors)), Placement.GUARDED)
    yield replace(alone, call=replace(last, placements={**guarded, **last.placements}))
    yield from (replace(alone, before=(x,)) for x in reversed(earlier) if x.args[0] == last.args[0])


def _attempt(runner: ScriptRunner, draft: Draft, tried: set[int] | None = None) -> Failure | None:
    try:
        if (op := operator_named(draft.call.op)).is_custom and op.adjust:
            op.adjust(draft.call)
        program = Program(draft)
    except (UncheckableError, BrokenReferenceError):
        return None
    if tried is not None:
        if (text := hash(tuple(program.lines))) in tried:
            return None
        tried.add(text)
    expressions = [observation.expression for observation in program.observations]
    observed = runner.run(program.lines, expressions)
    if observed is GARBLED:
        return None
    if observed.symptom:
        # What the CPU refuses too is a mistake in the draft.
        is_the_cpus = not (op.has_formula or draft.backend)  # else the reference has accepted it
        if (
            observed.symptom.startswith("raises")
            and is_the_cpus
            and not _cpu_accepts(runner, program)
        ):
            return None
        ending = [f'print("actual:", torch.as_tensor({each}).cpu())' for each in expressions[:1]]
        return Failure(draft, observed.symptom, [*program.lines, *ending])
    for observation, actual in zip(program.observations, observed.values, strict=True):
        if difference(actual, wanted := observation.wanted(actual)):
            ending = script.check(observation.expression, actual, wanted)
            return Failure(
                draft, "is wrong", [*program.lines, *ending], bool(wanted.value.isnan().any())
            )
    return None


def _cpu_accepts(runner: ScriptRunner, program: Program) -> bool:
    return not runner.run(['device = "cpu"', *program.lines], []).symptom


def _shrunk(runner: ScriptRunner, failure: Failure) -> Failure:
    deadline, symptom = (
        time.monotonic() + _SECONDS_TO_SHRINK * (2 if failure.draft.backend else 1),
        signature_of(failure.symptom),
    )
    tried: set[int] = set()
    candidates = shrink.plainer(failure.draft)
    while time.monotonic() < deadline and (draft := next(candidates, None)):
        plainer = _attempt(runner, draft, tried)
        # A case so small that its answer is NaN would show some other defect.
        is_alike = plainer and plainer.expects_nan <= failure.expects_nan
        if plainer and is_alike and signature_of(plainer.symptom) == symptom:
            failure, candidates = plainer, shrink.plainer(draft)
    return failure
