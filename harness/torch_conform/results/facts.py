"""What the running test tells the runner, whether it passes or not."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch_conform.results.fallbacks import FELL_BACK, Fallbacks
from torch_conform.results.symptoms import TIMES_THE_BOUND

_MOST_ERRORS = 8

_facts: dict[str, Any] = {}
_errors: list[float] = []
#: The runner's worker adds one, to hear when the test's clock stops (False) and starts (True).
clock_listeners: list[Callable[[bool], None]] = []


@contextmanager
def off_the_clock() -> Iterator[None]:
    """For the harness's own slow steps, such as starting ranks: the start-up limit applies."""
    for listener in clock_listeners:
        listener(False)
    try:
        yield
    finally:
        for listener in clock_listeners:
            listener(True)


def label(text: str) -> None:
    """Qualifies the result, such as 'ranks shared a card'. The summary counts each label."""
    labels = _facts.setdefault("labels", [])
    if text not in labels:
        labels.append(text)


def record_loosened(text: str) -> None:
    """A label that says that an adapter's looser bound was needed."""
    label(text)
    _facts["loosened"] = sorted({*_facts.get("loosened", ()), text})


def record_cases(matched: int, unchecked: Mapping[str, int]) -> None:
    """Keeps how many of a test's cases were right and, by reason, how many had no verdict."""
    _facts["matched_cases"] = matched
    if unchecked:
        _facts["unchecked_cases"] = dict(unchecked)


def record_fallbacks(fallbacks: Fallbacks) -> None:
    for operator, dtypes in fallbacks.items():
        known = _facts.setdefault("fallbacks", {})
        known[operator] = sorted({*known.get(operator, ()), *dtypes})
        label(f"{operator} {FELL_BACK}")


def fallbacks() -> Fallbacks:
    return dict(_facts.get("fallbacks", {}))


def record_bound_used(share: float) -> None:
    """Keeps the largest share of an error bound that any comparison in the test used."""
    _facts["bound_used"] = max(_facts.get("bound_used", 0.0), float(f"{share:.3g}"))


def record_times_the_bound(times: float) -> None:
    """Keeps how far past its bound the error is that the test now fails with; 0 for no number."""
    _facts.pop(TIMES_THE_BOUND, None)
    if times:
        _facts[TIMES_THE_BOUND] = float(f"{times:.3g}")


def wants_errors() -> bool:
    return len(_errors) < _MOST_ERRORS


def record_error(ulps: float) -> None:
    """Keeps the mean over the test's first comparisons, by which two runs can be compared."""
    _errors.append(ulps)
    _facts["mean_ulps"] = round(sum(_errors) / len(_errors), 2)


def record(**facts: Any) -> None:
    _facts.update(facts)


def take() -> dict[str, Any]:
    taken = dict(_facts)
    _facts.clear()
    _errors.clear()
    return taken
