"""junit.xml. A CI system that reads only this file must reach the same verdict as the exit code."""

from collections import Counter
from collections.abc import Iterator
from xml.sax.saxutils import escape, quoteattr

from torch_conform.errors import ExitCode
from torch_conform.results.outcome import Outcome
from torch_conform.results.records import Result, Status
from torch_conform.results.run import Verdict
from torch_conform.results.text import printable


def render(outcome: Outcome) -> Iterator[str]:
    verdicts = outcome.verdicts
    if outcome.exit_code is not ExitCode.OK and all(verdict.expected for verdict in verdicts):
        verdicts = [*verdicts, Verdict(Result("run", Status.NOT_RUN, outcome.conclusion), False)]
    kinds = Counter(map(_kind, verdicts))
    totals = _attributes(
        name="torch-conform",
        tests=len(verdicts),
        failures=kinds["failure"],
        errors=kinds["error"],
        skipped=kinds["skipped"],
        time=f"{sum(verdict.result.seconds for verdict in verdicts):.3f}",
    )
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites{totals}>\n<testsuite{totals}>\n'
    yield "<properties>\n"
    for name, value in outcome.run.identity.items():
        yield f"<property{_attributes(name=name, value=value)}/>\n"
    yield "</properties>\n"
    yield from map(_testcase, verdicts)
    yield "</testsuite>\n</testsuites>\n"


def _kind(verdict: Verdict) -> str | None:
    status = verdict.result.status
    if verdict.expected:
        return None if status is Status.PASS else "skipped"
    return "error" if status in (Status.CRASH, Status.TIMEOUT, Status.NOT_RUN) else "failure"


def _testcase(verdict: Verdict) -> str:
    result, kind = verdict.result, _kind(verdict)
    path, bracket, parameters = result.id.partition("[")
    owner, _, name = path.rpartition("::")
    head = _attributes(
        classname=owner or result.id, name=name + bracket + parameters, time=result.seconds
    )
    if kind is None:
        return f"<testcase{head}/>\n"
    message = (
        f"known failure: {verdict.known}" if verdict.expected and verdict.known else verdict.reason
    )
    if verdict.rerun:
        message += f" [{verdict.rerun.recurrence}]"
    body = (
        f"<{kind}{_attributes(type=result.status, message=message)}>{_text(result.detail)}</{kind}>"
    )
    if result.output:
        body += f"<system-out>{_text(result.output)}</system-out>"
    return f"<testcase{head}>{body}</testcase>\n"


def _attributes(**values: object) -> str:
    return "".join(f" {name}={quoteattr(printable(str(value)))}" for name, value in values.items())


def _text(text: str) -> str:
    return escape(printable(text))
