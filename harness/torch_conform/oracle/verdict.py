"""What can be said of one call on a device."""

from dataclasses import dataclass

from torch import Tensor

#: The stage of a compiled call's mismatch if the call is wrong without a compiler too.
EAGER_MODE = "eager mode"


@dataclass(frozen=True)
class Match:
    """The device did what it should."""

    remarks: frozenset[str] = frozenset()  # the ways in which the check was less strict than usual


@dataclass(frozen=True)
class Mismatch:
    """The device did something wrong."""

    problem: str
    is_slight: bool = False  # the result is outside its bound, but nearly right
    wrong: Tensor | None = None  # which of its elements are
    error: Exception | None = None  # what the device raised
    stage: str = ""  # of a compiled call: where it first goes wrong
    diagnosis: str = ""  # that in words
    times_the_bound: float = 0.0  # the worst error over its bound, if that is finite


@dataclass(frozen=True)
class Unchecked:
    """Nothing is known of the call. Such calls are counted by their reason."""

    reason: str
    detail: str = ""


Judgement = Match | Mismatch | Unchecked
