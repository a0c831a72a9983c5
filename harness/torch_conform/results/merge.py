"""Joins the shards of one run, and says when two runs do not belong together."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch_conform.errors import UsageError
from torch_conform.results.journal import Journal, read
from torch_conform.results.known import Known
from torch_conform.results.records import FAILURES
from torch_conform.results.run import Run
from torch_conform.results.text import first_line


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> str:
    """Says how the two differ, as in "torch is '2.13.0', not '2.12.1'". Empty if they do not."""
    return "; ".join(first_line(text) for text in each_difference(first, second))


def each_difference(
    first: Mapping[str, Any], second: Mapping[str, Any], of: str = ""
) -> Iterator[str]:
    for key in {**first, **second}:
        old, new = first.get(key), second.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from each_difference(old, new, f"{of}{key}: ")
        elif of and (key in first) != (key in second):
            yield f"{of}{key} is {'missing' if key in first else 'new'}"
        elif old != new:
            yield f"{of}{key} is {new!r}, not {old!r}"


def merge(folders: list[Path], out: Path) -> Journal:
    shards = [(folder, read(folder)) for folder in folders]
    _check_shards(shards)
    # So that the order of the arguments decides nothing.
    shards.sort(key=lambda shard: shard[1].header["selected"]["shard"] or [1])
    _check_alike(shards)
    runs = [run for _, run in shards]
    header = {key: value for key, value in runs[0].header.items() if key not in ("event", "format")}
    for part in ("arguments", "selected"):
        header[part] = header[part] | {"shard": None}
    header["started"] = max(run.header["started"] for run in runs)  # entries expire by this day
    journal = Journal.create(out, **header)
    journal.add("device", identity=runs[0].identity)
    for run in runs:
        journal.add("circumstances", circumstances=run.circumstances)
    journal.add("known_failures", **runs[0].known.to_json())
    for file in runs[0].files:
        plans = [run.plan[file] for run in runs]
        names = sorted(name for plan in plans for name in plan.names)
        calls = {name: count for plan in plans for name, count in plan.calls.items()}
        joined = {"names": names, "calls": calls, "over_budget": sum(p.over_budget for p in plans)}
        journal.add("plan", file=file, **vars(plans[0]) | joined)
    # Every shard reports a file's faults. The first that is recorded stands, so failures go first.
    results = [result for run in runs for result in run.results.values()]
    for result in sorted(results, key=lambda result: result.status not in FAILURES):
        journal.add("result", result=result.to_json())
    for run in runs:
        for test_id, rerun in run.reruns.items():
            journal.add("rerun", id=test_id, **vars(rerun))
        for text in run.notes:
            journal.add("note", text=text)
    return journal


def _check_shards(shards: list[tuple[Path, Run]]) -> None:
    positions = [tuple(run.header["selected"]["shard"] or (1, 1)) for _, run in shards]
    totals = {total for _, total in positions}
    if len(totals) > 1:
        described = (
            f"{folder} is {i}/{n}" for (folder, _), (i, n) in zip(shards, positions, strict=True)
        )
        raise UsageError(f"these runs were not split alike: {', '.join(described)}")
    (total,) = totals
    given = Counter(index for index, _ in positions)
    if doubled := [f"{index}/{total}" for index, times in given.items() if times > 1]:
        raise UsageError(f"given more than once: shard {', '.join(doubled)}")
    if missing := [f"{index}/{total}" for index in range(1, total + 1) if index not in given]:
        raise UsageError(f"missing: shard {', '.join(missing[:20])}")


def _check_alike(shards: list[tuple[Path, Run]]) -> None:
    for folder, run in shards:
        if run.plan.keys() != set(run.files):
            raise UsageError(f"{folder} ended before it had listed its tests: --resume it first")
    (first_folder, first), *others = shards
    for folder, run in others:
        for what, describe in _MUST_AGREE.items():
            if difference := differences(describe(first), describe(run)):
                raise UsageError(f"{folder} has {what} than {first_folder}: {difference}")


def _code(run: Run) -> dict[str, list[str]]:
    """Returns the checksums of the user's files by name. Folders may differ between machines."""
    checksums = defaultdict(set)
    for plan in run.plan.values():
        for name, checksum in plan.sources.items():
            checksums[f"the checksum of {Path(name).name}"].add(checksum)
    return {name: sorted(each) for name, each in checksums.items()}


_MUST_AGREE: dict[str, Callable[[Run], Mapping[str, Any]]] = {
    "another device or build": lambda run: run.identity,
    "another selection": lambda run: run.header["selected"] | {"shard": None},
    "other tests": lambda run: {f"the list in {f}": plan.digest for f, plan in run.plan.items()},
    "other code": _code,
    "other known failures": lambda run: {
        "known failures": _excuses(run.known),
        "supported": vars(run.known.supported),
    },
}


def _excuses(known: Known) -> dict[str, list[str]]:
    """Returns, for each pattern of the known failures, all that can change a verdict."""
    excuses = defaultdict(set)
    for entry in known.entries:
        terms = [*sorted(entry.statuses), *sorted(entry.signatures), entry.level, entry.expires]
        terms += [f"{key} {wanted}" for key, wanted in sorted(entry.conditions.items())]
        for pattern in entry.patterns:
            excuses[pattern].add(", ".join(filter(None, terms)))
    return {pattern: sorted(terms) for pattern, terms in excuses.items()}
