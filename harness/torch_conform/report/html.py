"""report.html: one file that works offline. The template and its script are in `page/`."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from torch_conform.report.digest import Digest, command_start, device_line
from torch_conform.results.fallbacks import FELL_BACK, listed
from torch_conform.results.run import Verdict
from torch_conform.results.subjects import DTYPES, subject_of
from torch_conform.results.text import printable

# These keep the page quick to open. results.json and logs/ have everything.
_MOST_CAUSES = 200
_MOST_ROWS = 500
_CHARACTERS_OF_DETAIL = 8 * 2**20


def render(digest: Digest) -> Iterator[str]:
    run = digest.outcome.run
    return _template().generate(
        digest=digest,
        run=run,
        device=device_line(run.identity) if run.identity else "no device",
        facts=dict(_flattened({**run.identity, **run.circumstances})),
        most_causes=_MOST_CAUSES,
        most_rows=_MOST_ROWS,
        # Without a '<', no text can end the script element that holds it.
        data=json.dumps(_data(digest), separators=(",", ":")).replace("<", "\\u003c"),
    )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("torch_conform.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["text"] = lambda value: printable(str(value))
    environment.filters["number"] = "{:,}".format
    return environment.get_template("report.html")


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}: ")
        elif value is not None:
            yield prefix + key, "yes" if value is True else value


def _data(digest: Digest) -> dict[str, Any]:
    """One short row for each test. A text that recurs is a number in `texts`."""
    texts: dict[str, int] = {"": 0}

    def text(value: str) -> int:
        return texts.setdefault(value, len(texts))

    cause_of = digest.cause_numbers
    details = _details(digest)
    rows = []
    for verdict in digest.outcome.verdicts:
        result = verdict.result
        head, _, name = result.id.rpartition("::")
        subject = subject_of(result.id)
        rows.append(
            (
                text(head),
                name,
                text(result.status),
                int(verdict.expected),
                text(verdict.reason),
                text(_remarks(verdict)),
                text(subject.op if subject else ""),
                text(subject.dtype if subject else ""),
                result.facts.get("bound_used", 0),
                cause_of.get(result.id, 0),
                text(details.get(result.id, "")),
            )
        )
    command = command_start(digest.outcome.run)
    return {"texts": list(texts), "rows": rows, "dtypes": DTYPES, "command": command}


def _remarks(verdict: Verdict) -> str:
    rerun, labels = verdict.rerun, verdict.result.facts.get("labels", ())
    if fallbacks := verdict.result.facts.get("fallbacks"):
        labels = [text for text in labels if not text.endswith(FELL_BACK)]
        labels.append(f"{listed(fallbacks)} {FELL_BACK}")
    if not (verdict.known or verdict.near_miss or rerun or labels):
        return ""
    known = f"known failure: {verdict.known}" if verdict.expected and verdict.known else ""
    again = f"run again: {', '.join(filter(None, (rerun.recurrence, rerun.note)))}" if rerun else ""
    return "; ".join(filter(None, (known, verdict.near_miss, again, *labels)))


def _details(digest: Digest) -> dict[str, str]:
    details, room = {}, _CHARACTERS_OF_DETAIL
    for result in digest.worth_showing():
        whole = "\n\n".join(filter(None, (result.detail, result.output)))
        room -= len(whole)
        details[result.id] = whole if room > 0 else "The whole message is in results.json."
    return details
