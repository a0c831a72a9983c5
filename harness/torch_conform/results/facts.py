"""Facts that the running test adds to its own result, whether it passes or not."""

from typing import Any

_facts: dict[str, Any] = {}


def label(text: str) -> None:
    """Qualifies the result, such as 'ranks shared a card'. The summary counts each label."""
    labels = _facts.setdefault("labels", [])
    if text not in labels:
        labels.append(text)


def record_bound_used(share: float) -> None:
    """Keeps the largest share of an error bound that any comparison in the test used."""
    _facts["bound_used"] = max(_facts.get("bound_used", 0.0), float(f"{share:.3g}"))


def take() -> dict[str, Any]:
    taken = dict(_facts)
    _facts.clear()
    return taken
