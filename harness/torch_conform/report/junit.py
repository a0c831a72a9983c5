"""junit.xml. A CI system that reads only this file must reach the same verdict as the exit code."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from xml.sax.saxutils import escape, quoteattr

from torch_conform.errors import ExitCode
from torch_conform.report.digest import Digest
from torch_conform.results.records import Result, Status, file_of
from torch_conform.results.run import Verdict
from torch_conform.results.text import printable

# GitLab refuses a file of 30 MB.
_MOST_BYTES = 25_000_000
_MESSAGE_LENGTHS = (1000, 200, 50, 0)
_LEFT_OUT = "See results.json."


def render(digest: Digest) -> Iterator[str]:
    outcome = digest.outcome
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
    for phrase in digest.left_out:
        yield f"<property{_attributes(name='partial run', value=phrase)}/>\n"
    yield "</properties>\n"
    yield from _testcases(verdicts, digest.worth_showing())
    yield "</testsuite>\n</testsuites>\n"


def _kind(verdict: Verdict) -> str | None:
    status = verdict.result.status
    if verdict.expected:
        return None if status is Status.PASS else "skipped"
    return "error" if status in (Status.CRASH, Status.TIMEOUT, Status.NOT_RUN) else "failure"


def _testcases(verdicts: Sequence[Verdict], worth_showing: Iterable[Result]) -> Iterable[str]:
    """Yields every test with its status, and with messages and stacks while there is room."""
    for length in _MESSAGE_LENGTHS:
        cases = {verdict.result.id: _testcase(verdict, length) for verdict in verdicts}
        if (room := _MOST_BYTES - sum(len(case.encode()) for case in cases.values())) > 0:
            break
    by_id = {verdict.result.id: verdict for verdict in verdicts}
    for result in worth_showing:
        whole = _testcase(by_id[result.id], _MESSAGE_LENGTHS[0], with_detail=True)
        if (room := room - len(whole.encode()) + len(cases[result.id].encode())) < 0:
            break
        cases[result.id] = whole
    return cases.values()


def _testcase(verdict: Verdict, message_length: int, with_detail: bool = False) -> str:
    result, kind = verdict.result, _kind(verdict)
    name = result.id.partition("::")[2] or result.id
    head = _attributes(classname=_classname(file_of(result.id)), name=name, time=result.seconds)
    if kind is None:
        return f"<testcase{head}/>\n"
    message = (
        f"known failure: {verdict.known}" if verdict.expected and verdict.known else verdict.reason
    )
    if verdict.rerun:
        message += f" [{verdict.rerun.recurrence}]"
    detail = _text(result.detail) if with_detail else _LEFT_OUT * bool(result.detail)
    attributes = _attributes(type=result.status, message=message[:message_length])
    body = f"<{kind}{attributes}>{detail}</{kind}>"
    if with_detail and result.output:
        body += f"<system-out>{_text(result.output)}</system-out>"
    return f"<testcase{head}>{body}</testcase>\n"


def _classname(file: str) -> str:
    """Returns the file's path as a dotted class name.

    Jenkins takes what precedes the last dot for a package, and the rest for a class.
    """
    return file.removesuffix(".py").strip("/").replace(".", "_").replace("/", ".")


def _attributes(**values: object) -> str:
    return "".join(f" {name}={quoteattr(printable(str(value)))}" for name, value in values.items())


def _text(text: str) -> str:
    return escape(printable(text))
