"""How a test failed, as the facts of its result have it.

The first release recorded none of these facts, and a fault of a whole file has no test to record
them. Only for those results are they taken from the wording, here.
"""

import re

from torch_conform.results.fallbacks import FELL_BACK
from torch_conform.results.records import Result

#: The fact of a failure that came before any use of the device.
CPU_ONLY = "cpu_only"
#: The fact of a failed test of PyTorch's: its generic `test`, and its `op` and `dtype` if any.
GENERIC = "generic"
#: The fact of a wrong value: its worst error over the bound.
TIMES_THE_BOUND = "times_the_bound"


def has_raised(result: Result) -> bool:
    """Whether it ended with an error, and not with an assertion that failed."""
    if "raised" in result.facts:
        return bool(result.facts["raised"])
    return bool(re.match(r"\w*(Error|Exception|Warning)\b", result.reason))


def loses_digits(result: Result) -> bool:
    cases = result.failed_cases
    return cases[0].is_slight if cases else " loses digits: " in result.reason


def times_the_bound(failure: Result) -> float:
    """How far past its bound the error is. It is 0 where that is no finite number."""
    if TIMES_THE_BOUND in failure.facts:
        return float(failure.facts[TIMES_THE_BOUND])
    said = re.search(r", (\d+(?:\.\d+)?(?:e\+\d\d)?) times the bound of ", failure.reason)
    return float(said[1]) if said else 0.0


def kernel_at_fault(result: Result) -> str | None:
    """The ATen kernel that `check_operators` found wrong, or that torch's own error names."""
    if "wrong_kernel" in result.facts:
        return str(result.facts["wrong_kernel"])
    named = re.search(r"\baten(?:::|\.)(\w+?)_?\b", result.reason)
    return named[1] if named else None


def loosened_bounds(result: Result) -> list[str]:
    """The labels that say that an adapter's looser bound was needed."""
    if "loosened" in result.facts:
        return list(result.facts["loosened"])
    return [text for text in result.facts.get("labels", ()) if "needed its bound loosened" in text]


def labels_but_fallbacks(result: Result) -> list[str]:
    labels: list[str] = result.facts.get("labels", [])
    if "fallbacks" not in result.facts:
        return [text for text in labels if not text.endswith(FELL_BACK)]
    theirs = {f"{operator} {FELL_BACK}" for operator in result.facts["fallbacks"]}
    return [text for text in labels if text not in theirs]
