"""Folds pytest's reports on a test's set-up, call and tear-down into one result."""

from typing import Any

import pytest

from torch_conform.results.records import FAILURES, Result, Status, file_of
from torch_conform.results.text import first_line, head_and_tail
from torch_conform.testing.marks import xfail_reason
from torch_conform.testing.outcomes import skip_reason


def results_from(
    test_id: str, item: pytest.Item, reports: list[pytest.TestReport]
) -> tuple[Result, Result | None]:
    """The test's result and, if that would hide a wider fixture's failed tear-down, the file's."""
    wider = [report for report in reports if hasattr(report, "conform_wider_scope")]
    if wider:
        own = _result_from(test_id, item, [report for report in reports if report not in wider])
        if own.status in FAILURES:
            return own, _failure(file_of(test_id), wider)
    return _result_from(test_id, item, reports), None


def _result_from(test_id: str, item: pytest.Item, reports: list[pytest.TestReport]) -> Result:
    # 'rerun' is a failure that pytest-rerunfailures means to forget.
    if failed := [report for report in reports if str(report.outcome) in ("failed", "rerun")]:
        return _failure(test_id, failed)
    # A subtest has a context. One that is skipped does not speak for the whole test.
    whole = [report for report in reports if not hasattr(report, "context")]
    for report in whole:
        if report.skipped and hasattr(report, "wasxfail"):
            if report.wasxfail.startswith("[NOTRUN]"):
                return Result(test_id, Status.SKIP, first_line(report.wasxfail))
            result = _failure(test_id, [report])
            result.xfail = first_line(xfail_reason(item, report))
            return result
        if report.skipped:
            return Result(test_id, Status.SKIP, first_line(skip_reason(report)))
    for report in whole:
        if report.when == "call":
            return Result(test_id, Status.PASS, xfail=first_line(xfail_reason(item, report)))
    return Result(test_id, Status.SKIP, "pytest was told not to call it")


def _failure(test_id: str, reports: list[pytest.TestReport]) -> Result:
    statuses = [Status(getattr(report, "conform_status", Status.FAIL)) for report in reports]
    reasons = [getattr(report, "conform_reason", report.longreprtext) for report in reports]
    # The first failure is the cause, but 'unsupported' must not hide a worse one.
    status = next((s for s in (Status.CRASH, Status.FAIL) if s in statuses), statuses[0])
    shown = [reasons[index] for index in sorted({0, statuses.index(status)})]
    # Where two are shown, an entry could match one of them and hide the other.
    others = list(map(first_line, dict.fromkeys(reasons)))[1 if len(shown) == 1 else 0 :]
    if any(report.when == "call" and not hasattr(report, "context") for report in reports):
        # The error cut the body short, before it could put things back.
        leaks = [r.conform_reason for r in reports if getattr(r, "conform_left_state", False)]
        others = [reason for reason in others if reason not in leaks]
    facts: dict[str, Any] = {"other_failures": others} if others else {}
    if hasattr(reports[0], "conform_raised"):
        facts["raised"] = reports[0].conform_raised
    sections = [report.longreprtext for report in reports]
    # `torch.compile` logs hundreds of records there, none with a message.
    logged = (line for line in reports[-1].caplog.splitlines() if " torch.__trace:" not in line)
    sections += filter(None, ["\n".join(logged)])
    return Result(
        test_id,
        status,
        first_line("; ".join(shown)),
        detail=head_and_tail("\n\n".join(sections)),
        facts=facts,
    )
