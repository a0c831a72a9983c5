"""Makes compiled calls in a new interpreter, which has only what a compiler keeps on disk."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from torch_conform.calls import Call
from torch_conform.device.target import Target, current_target
from torch_conform.execute.compiled import Compiled
from torch_conform.locations import child_environment
from torch_conform.operators.scorecard import Scorecard, verdict_of
from torch_conform.ops.op_db import operator_named
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.verdict import Judgement, Mismatch


def in_a_new_process(card: Scorecard, references: Iterable[Expected]) -> None:
    """Enters the verdicts of the other process, which compiles each call alone."""
    target, references = current_target(), list(references)
    request = target.choice, target.device.index or 0, [expected.call for expected in references]
    with tempfile.TemporaryDirectory(prefix="torch-conform-") as folder:
        (file := Path(folder, "calls")).write_bytes(pickle.dumps(request))
        subprocess.run([sys.executable, "-m", __name__, file], env=child_environment(), check=True)
        verdicts = iter(pickle.loads(file.read_bytes()))
    for expected in references:
        card.try_case(expected, expected.call, partial(_same, next(verdicts)), "in a new process")


def _same(verdict: Judgement) -> Judgement:
    return verdict


def _judge(call: Call) -> Judgement:
    executor, expected = Compiled(current_target().device), Expected(operator_named(call.op), call)
    verdict = verdict_of(lambda: executor.check(executor.make(expected, call)))
    # An exception may not survive pickling.
    return Mismatch(verdict.problem) if isinstance(verdict, Mismatch) else verdict


def _serve(file: Path) -> None:
    choice, card, calls = pickle.loads(file.read_bytes())
    Target(choice).start([card])
    file.write_bytes(pickle.dumps(list(map(_judge, calls))))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
