"""Fallbacks: the operators that a back end runs on the CPU, in its messages and in results."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from torch_conform.results.records import Result

#: By operator, the dtypes in which it fell back; none if they are not known.
Fallbacks = Mapping[str, Sequence[str]]

#: Ends the label of a fallback, after the operator.
FELL_BACK = "fell back to the CPU"
UNNAMED = "an operator"
#: What MPS, XPU, torch_npu and torchvulkan say, and so what an unknown back end is likely to.
COMMON_WORDING = r"fall(s|ing)? ?back (from \w+ )?to (run on )?(the )?CPU|silent fallback"
#: The capability that --no-fallback needs.
VISIBLE = "visible_fallbacks"
#: Why it is missing, where a single fallback that is announced would prove the opposite.
NEVER_HEARD = "no fallback has shown, and its adapter has no fallback_warning to say how one would"


class Total(NamedTuple):
    operator: str
    dtypes: list[str]
    tests: int


def operator_in(text: str) -> str | None:
    """Returns the operator that the text names, such as 'aten::add', without its overload."""
    named = re.search(r"\w+::\w+", text)
    return named[0] if named else None


def fallbacks_of(result: Result) -> Fallbacks:
    """Returns the result's fallbacks. Results of the first release have them only as labels."""
    if "fallbacks" in result.facts:
        return dict(result.facts["fallbacks"])
    labels = (text for text in result.facts.get("labels", ()) if text.endswith(FELL_BACK))
    return {operator_in(text) or UNNAMED: () for text in labels}


def described(operator: str, dtypes: Sequence[str]) -> str:
    return f"{operator} ({', '.join(dtypes)})" if dtypes else operator


def listed(fallbacks: Fallbacks) -> str:
    return ", ".join(described(*pair) for pair in fallbacks.items())


def totals(results: Iterable[Result]) -> list[Total]:
    """Sums up the fallbacks by operator. The one that most tests meet comes first."""
    tests: Counter[str] = Counter()
    dtypes: dict[str, set[str]] = defaultdict(set)
    for result in results:
        for operator, names in fallbacks_of(result).items():
            tests[operator] += 1
            dtypes[operator].update(names)
    ranked = sorted(tests, key=lambda operator: (-tests[operator], operator))
    return [Total(operator, sorted(dtypes[operator]), tests[operator]) for operator in ranked]


def refusal(why: str) -> str:
    return f"--no-fallback cannot tell whether this device falls back: {why}"
