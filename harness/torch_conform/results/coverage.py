"""What a run did to each kernel of the device, summed up from its results."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch_conform.compat import StrEnum
from torch_conform.results.fallbacks import fallbacks_of
from torch_conform.results.records import Result
from torch_conform.results.subjects import operators_for, subject_of

#: The facts of a result. One has, by overload, the words for the calls that the test made. The
#: other has the overloads that there are, each with the reason why it cannot be judged, or "".
REACHED, INVENTORY = "reached", "inventory"
#: Beside these, a word is a dtype, `name=` for an argument, or `refused:` and a dtype.
LAYOUTS = ("dense", "transposed", "channels-last", "gaps", "expanded", "0-dim")
SIZES = ("empty", "small", "2^10", "2^16", "2^24", "2^31")
_REFUSES = "refused:"


class Reach(StrEnum):
    """The most that a run says of a kernel. The least comes first."""

    UNTESTED = "untested"
    CALLED = "not judged"
    REFUSED = "refused"
    PASSED = "in a passing test"  # of PyTorch's or a user's, which may not have checked this call
    FELL_BACK = "fell back"
    WRONG = "wrong"
    SUSPECT = "in a wrong call"  # of another operator, with other kernels
    RIGHT = "right"


_JUDGED = (Reach.WRONG, Reach.SUSPECT, Reach.RIGHT)


def refusal(dtype: str) -> str:
    return _REFUSES + dtype


@dataclass
class KernelCoverage:
    """One overload, such as aten::add.out."""

    name: str
    why_not: str = ""
    words: set[str] = field(default_factory=set)
    tests: int = 0

    @property
    def reach(self) -> Reach:
        telling = (Reach.FELL_BACK, *_JUDGED, Reach.PASSED, Reach.REFUSED)
        least = Reach.CALLED if self.tests else Reach.UNTESTED
        return next((each for each in telling if each.name in self.words), least)

    @property
    def is_judged(self) -> bool:
        return self.reach in _JUDGED

    def to_json(self) -> dict[str, Any]:
        """The dtypes, layouts, sizes and arguments are those of the calls that were judged."""
        rest = sorted(self.words.difference(Reach.__members__, LAYOUTS, SIZES))
        fields = {
            "kernel": self.name,
            "reach": self.reach,
            "tests": self.tests,
            "dtypes": [word for word in rest if word.isidentifier()],
            "layouts": [word for word in LAYOUTS if word in self.words],
            "sizes": [word for word in SIZES if word in self.words],
            "arguments": [word[:-1] for word in rest if word.endswith("=")],
            "refused": [word[len(_REFUSES) :] for word in rest if word.startswith(_REFUSES)],
            "why_not": "" if self.is_judged else self.why_not,
        }
        return {key: value for key, value in fields.items() if value or key == "tests"}


def coverage_of(results: Iterable[Result]) -> list[KernelCoverage]:
    """Every kernel, the least tested first. There are none if no test's calls were watched."""
    kernels: dict[str, KernelCoverage] = {}
    for result in results:
        for name, why_not in result.facts.get(INVENTORY, {}).items():
            kernels.setdefault(name, KernelCoverage(name)).why_not = why_not
        fallbacks = fallbacks_of(result) if REACHED in result.facts else {}
        for name, words in _reached(result).items():
            kernel = kernels.setdefault(name, KernelCoverage(name))
            kernel.tests += 1
            kernel.words.update(words)
            if name.partition(".")[0] in fallbacks:
                kernel.words.add(Reach.FELL_BACK.name)
    order = list(Reach)
    return sorted(kernels.values(), key=lambda k: (order.index(k.reach), k.why_not, k.name))


def _reached(result: Result) -> dict[str, set[str]]:
    """The words for each kernel. Of several in a wrong call, only the operator's own is wrong."""
    reached = {name: set(words.split()) for name, words in result.facts.get(REACHED, {}).items()}
    wrong = {name: name.partition(".")[0] for name in reached if Reach.WRONG.name in reached[name]}
    if len({operators_for(kernel)[0] for kernel in wrong.values()}) > 1:
        op = f"{subject.op}." if (subject := subject_of(result.id)) else ""
        for name, kernel in wrong.items():
            own = (*operators_for(kernel), kernel.replace("::", ".").rstrip("_"))
            if not any(op.startswith(f"{each}.") for each in own):
                reached[name] ^= {Reach.WRONG.name, Reach.SUSPECT.name}
    return reached


def headline(kernels: list[KernelCoverage]) -> str:
    judged = sum(kernel.is_judged for kernel in kernels)
    return f"{judged:,} of {len(kernels):,} judged ({judged * 1000 // len(kernels) / 10}%)"
