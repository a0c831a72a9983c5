"""Run folders that are made from a table of results, with no device and no workers."""

import re
from contextlib import closing

from torch_conform import cli
from torch_conform.commands.run import finish
from torch_conform.results import journal, known_files
from torch_conform.results.outcome import Outcome
from torch_conform.results.records import Result, Status, file_of

IDENTITY = {"name": "npu", "type": "npu", "chip": "Ascend910B3", "torch": "2.13.0", "flags": {}}
WRONG = "the result: 3 of 5 elements are wrong; worst at [0]: got 1, expected 2"


def result(id, status="pass", reason="", **facts):
    """An id with no file is a test of the operator suite."""
    id = id if ".py" in id or "::" in id else f"suites/operators/test_operators.py::test_{id}"
    return Result(id, Status(status), reason or (WRONG if status == "fail" else ""), facts=facts)


def saved_run(
    folder, results, expect=(), identity=IDENTITY, targets=None, events=(), calls=(), **selected
):
    """`calls` has, for each file that is a recording, how often the model made each call."""
    names = {file_of(each.id): [] for each in results if re.search(r"\.(py|jsonl)", each.id)}
    for each in results:
        if re.search(r"\.(py|jsonl)::", each.id):
            names[file_of(each.id)].append(each.id.partition("::")[2])
    arguments = dict.fromkeys(("imports", "timeout", "pytest_arguments"))
    defaults = dict.fromkeys(("ops", "dtypes", "required", "pytest_arguments"), ())
    defaults |= {"level": "standard", "seed": 0, "no_fallback": False, "shard": None}
    header = {
        "started": "2026-06-15T12:00:00+00:00",
        "directory": str(folder),
        "arguments": arguments | {"device": identity["name"], "targets": targets},
        "selected": defaults | {"files": {file: [] for file in names}} | selected,
    }
    with closing(journal.Journal.create(folder, **header)) as written:
        written.add("device", identity=identity)
        written.add("known_failures", **known_files.load(expect).to_json())
        for file, planned in names.items():
            written.add(
                "plan", file=file, names=planned, digest="", calls=dict(calls).get(file, {})
            )
        for each in results:
            if each.status is not Status.NOT_RUN:
                written.add("result", result=each.to_json())
        for kind, fields in events:
            written.add(kind, **fields)
        finish(written)
    return folder


def outcome_of(folder):
    return Outcome.of(journal.read(folder))


def command(capsys, *arguments):
    """The exit code, and all that was printed."""
    capsys.readouterr()
    code = cli.main(list(map(str, arguments)))
    return code, "".join(capsys.readouterr())
