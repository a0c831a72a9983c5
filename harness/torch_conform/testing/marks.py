"""What a test says about itself: its level, and what it needs of the device."""

from functools import cache
from operator import attrgetter
from typing import Any

import pytest
import torch

from torch_conform.device.capabilities import DTYPES, dtype_name
from torch_conform.errors import unknown
from torch_conform.options import LEVELS, unaliased
from torch_conform.results.records import Needs

_NEEDS = pytest.StashKey[Needs]()
MARKS = {
    "conform_level": "set by torch_conform.level",
    "conform_requires": "set by torch_conform.requires",
    "conform_op": "the operator that --op selects this test by",
    "conform_parameters": "the parameters of one variant of a TestCase method",
    "conform_calls": "how often a recorded program made this test's call",
    "conform_flag": "set by a flag that decorates a class",
    "timeout(seconds)": "this test's own limit, in place of --timeout",
}


#: For the few tests that nothing can pass without. They run first, and a failure ends the run.
foundation = pytest.mark.conform_requires(Needs(foundation=True))


def level(name: str) -> pytest.MarkDecorator:
    """Runs the test, class or case only from this level up. Unmarked tests run at every level."""
    if name not in LEVELS:
        raise ValueError(unknown("level", name, LEVELS))
    return pytest.mark.conform_level(name)


def requires(
    *capabilities: str | torch.dtype,
    cards: int = 1,
    ranks: int = 1,
    memory_gb: float = 0,
    whole_card: bool = False,
) -> pytest.MarkDecorator:
    """Skips the test, with the reason, where the device lacks something.

    A test that asks for several cards, for memory or for a whole card shares them with no other.
    """
    if not all(isinstance(capability, str | torch.dtype) for capability in capabilities):
        raise TypeError("requires() takes capabilities, such as @requires('float64')")
    names = [dtype_name(c) if isinstance(c, torch.dtype) else unaliased(c) for c in capabilities]
    names += ["collectives"] if ranks > 1 else []
    return pytest.mark.conform_requires(Needs(tuple(names), cards, ranks, memory_gb, whole_card))


def torch_has(*paths: str) -> pytest.MarkDecorator:
    """Skips the test where torch itself has nothing such as 'jit.trace'. No device could help."""
    missing = ", ".join(f"torch.{path}" for path in paths if not _is_in_torch(path))
    return pytest.mark.skipif(bool(missing), reason=f"torch {torch.__version__} has no {missing}")


def _is_in_torch(path: str) -> bool:
    try:
        attrgetter(path)(torch)
    except AttributeError:
        return False
    return True


def level_of(item: pytest.Item) -> int:
    """The highest level that any of the item's marks names, as an index into LEVELS."""
    return max((LEVELS.index(m.args[0]) for m in item.iter_markers("conform_level")), default=0)


def ops_of(item: pytest.Item) -> tuple[str, ...]:
    return tuple(mark.args[0] for mark in item.iter_markers("conform_op"))


def parameters_of(item: pytest.Item) -> dict[str, Any]:
    if callspec := getattr(item, "callspec", None):
        return dict(callspec.params)
    variant = item.get_closest_marker("conform_parameters")
    return dict(variant.kwargs) if variant else {}


def dtypes_of(item: pytest.Item) -> list[torch.dtype]:
    """The dtypes among the item's parameters, alone or in a tuple."""
    return [
        value
        for parameter in parameters_of(item).values()
        for value in (parameter if isinstance(parameter, tuple) else [parameter])
        if isinstance(value, torch.dtype)
    ]


def needs_of(item: pytest.Item) -> Needs:
    """All that the item requires. A dtype parameter requires that dtype."""
    if _NEEDS not in item.stash:
        asked = tuple(m.args[0] for m in item.iter_markers("conform_requires"))
        item.stash[_NEEDS] = _combined(asked or (Needs(),), tuple(dtypes_of(item)))
    return item.stash[_NEEDS]


@cache
def _combined(asked: tuple[Needs, ...], dtypes: tuple[torch.dtype, ...]) -> Needs:
    capabilities = {name for needs in asked for name in needs.capabilities}
    capabilities |= {dtype_name(dtype) for dtype in dtypes if dtype in DTYPES}
    if "autocast" in capabilities:
        capabilities |= {f"autocast_{name}" for name in capabilities & {"float16", "bfloat16"}}
    return Needs(
        capabilities=tuple(sorted(capabilities)),
        cards=max(needs.cards for needs in asked),
        ranks=max(needs.ranks for needs in asked),
        memory_gb=max(needs.memory_gb for needs in asked),
        whole_card=any(needs.whole_card for needs in asked),
        foundation=any(needs.foundation for needs in asked),
    )


def xfail_reason(item: pytest.Item, report: pytest.TestReport) -> str:
    """Why the test's source expected it to fail. With `strict=False` a pass is expected too."""
    if not hasattr(report, "wasxfail"):
        return ""
    either_way = any(m.kwargs.get("strict") is False for m in item.iter_markers("xfail"))
    return "" if report.passed and either_way else report.wasxfail or "marked as failing"
