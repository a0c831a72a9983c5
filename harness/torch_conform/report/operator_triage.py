"""For each failing operator, the property of the inputs that its failures share."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch_conform.results.coverage import REACHED
from torch_conform.results.records import FATAL, Result, Status
from torch_conform.results.signature import signature_of
from torch_conform.results.subjects import DTYPES, Subject, subject_of
from torch_conform.results.symptoms import has_raised, loses_digits

_ORDINARY = "the inputs are ordinary"
_IN_A_TEST = "in test_"  # for want of a trigger
# What a test's name says of its inputs. A crash leaves nothing else to go by.
_KINDS = {
    "samples": _ORDINARY,
    "layouts": "the layouts are unusual",
    "out_layouts": "out= has an unusual layout",
    "offsets": "a tensor starts at an offset",
    "stride_zero": "a tensor is expanded",
    "long_dimensions": "a dimension is longer than 65,535",
    "tails": "a size is at the edge of a vector, warp or block",
    "empty": "an operand is empty",
    "special_values": "an operand holds NaN, an infinity or a signed zero",
    "special_gradients": "the incoming gradient is not finite",
    "wider_dtype": "it is given a wider dtype=",
    "precision": "the values strain its precision",
    "indices": "the indices are negative or crowded",
    "rounding_ties": "a result lies halfway between two numbers",
    "wide_integers": "the integers are wide",
    "scalars_and_promotion": "an operand is a scalar or has another dtype",
    "call_history": "it follows similar calls",
    "aliasing": "its result and operands are written to",
    "strides": "its result's strides are checked",
    "size_products": "the product of two sizes is large",
    "races": "calls are queued back to back",
    "second_derivative": "it is differentiated twice",
    "forward_derivative": "it is differentiated in forward mode",
    "invalid_calls": "the call is invalid",
    "other_card": "its card is not the current one",
}
# `test_layouts` tries this with every operand, so its passing clears it.
_ANY_LAYOUT = re.compile(r"operand.* is not contiguous")
_SYMPTOMS = {Status.CRASH: "crashes", Status.TIMEOUT: "hangs", Status.UNSUPPORTED: "refused"}
# Failures in so many kinds of test, with nothing in common, need no special input.
_MANY_KINDS = 4
_MOST = 0.6
_MOST_NAMED = 4

Failure = tuple[Subject, Result]


@dataclass
class TriagedOperator:
    op: str
    trigger: str
    problem: str
    failures: list[Result]
    kernels: frozenset[str]  # that all of its failures call
    dtypes: frozenset[str]  # of its own failing tests


def findings(failures: Iterable[Result], passes: Iterable[Result]) -> list[TriagedOperator]:
    by_op: dict[str, list[Failure]] = defaultdict(list)
    for failure in failures:
        subject = subject_of(failure.id)
        assert subject
        by_op[subject.op].append((subject, failure))
    passing: dict[str, list[Subject]] = defaultdict(list)
    for passed in filter(None, (subject_of(result.id) for result in passes if by_op)):
        passing[passed.op].append(passed)
    return _joined_by_kernel(
        _finding(trigger, group, passing[op])
        for op, of_op in by_op.items()
        for trigger, group in _by_needed_trigger(of_op, passing[op])
    )


def _by_needed_trigger(
    failures: list[Failure], passes: list[Subject]
) -> Iterable[tuple[str, list[Failure]]]:
    """A trigger explains nothing if a plain sample fails alike, in the same dtype."""
    plain = {
        (subject.dtype, _symptom(result), backward)
        for subject, result in failures
        if subject.kind == "samples" and result.facts.get("traits") == []
        for backward in (subject.backward, True)  # a wrong forward pass fails the backward test too
    }
    joined: dict[str, list[Failure]] = defaultdict(list)
    for trigger, group in _by_trigger(failures, passes):
        manners = {(subject.dtype, _symptom(result), subject.backward) for subject, result in group}
        joined[_ORDINARY if manners <= plain else trigger] += group
    return joined.items()


def _by_trigger(
    failures: list[Failure], passes: list[Subject]
) -> Iterator[tuple[str, list[Failure]]]:
    harmless = {t for _, result in failures for t in result.facts.get("harmless_traits", ())}
    if "layouts" in {s.kind for s in passes} - {s.kind for s, _ in failures}:
        harmless |= {t for failure in failures for t in _traits(failure) if _ANY_LAYOUT.search(t)}
    harmless -= {_kind(subject) for subject, _ in failures}  # a test's kind always counts
    while failures:
        counts = Counter(trait for failure in failures for trait in _traits(failure))
        # A trait that some passes have too is no trigger, unless it alone explains every failure.
        suspects = [t for t, count in counts.items() if t not in harmless or count == len(failures)]
        trigger = max(suspects, key=lambda t: (counts[t], t not in harmless, t != _ORDINARY))
        kinds = {subject.kind for subject, _ in failures}
        is_everywhere = "samples" in kinds and len(kinds) >= _MANY_KINDS
        if is_everywhere and counts[trigger] < len(failures) * _MOST:
            yield _ORDINARY, failures
            return
        group = [failure for failure in failures if trigger in _traits(failure)]
        group += [f for f in failures if f not in group and _is_a_sample_like(f, group)]
        yield trigger, group
        failures = [failure for failure in failures if failure not in group]


def _is_a_sample_like(failure: Failure, group: list[Failure]) -> bool:
    """A crash leaves no traits, and torch's samples hold unusual inputs too."""
    subject, result = failure
    is_mute = subject.kind == "samples" and result.status in FATAL
    return is_mute and any(other.status is result.status for _, other in group)


def _traits(failure: Failure) -> list[str]:
    subject, result = failure
    return list(dict.fromkeys([*result.facts.get("traits", ()), _kind(subject)]))


def _kind(subject: Subject) -> str:
    return _KINDS.get(subject.kind, f"{_IN_A_TEST}{subject.kind}")


def _finding(trigger: str, failures: list[Failure], passes: list[Subject]) -> TriagedOperator:
    subjects, results = [s for s, _ in failures], [r for _, r in failures]
    kinds = {subject.kind for subject in subjects}
    passes = [subject for subject in passes if subject.kind in kinds]
    symptom = Counter(map(_symptom, results)).most_common(1)[0][0]
    when = "even when " if trigger == _ORDINARY else "only when "
    parts = [f"{symptom} {'' if trigger.startswith(_IN_A_TEST) else when}{trigger}"]
    parts += ["in the backward pass"] if all(subject.backward for subject in subjects) else []
    parts += filter(None, [_dtypes(subjects, passes)])
    called = [frozenset(r.facts["kernels"]) for r in results if r.facts.get("kernels")]
    kernels = frozenset.intersection(*called) if called else frozenset()
    # The simplest failure goes first, as the one to reproduce.
    results.sort(key=lambda result: ("-backward]" in result.id, "-float32" not in result.id))
    dtypes = frozenset(subject.dtype for subject in subjects) - {""}
    return TriagedOperator(subjects[0].op, trigger, ", ".join(parts), results, kernels, dtypes)


def _symptom(result: Result) -> str:
    if result.status in _SYMPTOMS:
        return _SYMPTOMS[result.status]
    if loses_digits(result):
        return "imprecise"
    if has_raised(result):
        return f"raises '{signature_of(result.reason)[:80]}'"
    return "wrong"


def _dtypes(failures: list[Subject], passes: list[Subject]) -> str:
    failing = {subject.dtype for subject in failures} - {""}
    passing = {subject.dtype for subject in passes} - failing - {""}
    if len(failing) > 1 and not passing:
        return "in every dtype tried"
    if len(failing) > 2 and all("float" in d for d in failing) and "float" not in "".join(passing):
        return "in every float dtype tried"
    return f"in {', '.join(name for name in DTYPES if name in failing)}" if failing else ""


def _explains(root: TriagedOperator, caller: TriagedOperator) -> bool:
    """A fault that shows in one dtype alone is not that of a caller seen to use only others."""
    is_alike = caller.trigger in (root.trigger, _ORDINARY) and caller.op != root.op
    if not (is_alike and root.kernels and root.kernels <= caller.kernels):
        return False
    seen = " ".join(words for r in caller.failures for words in r.facts.get(REACHED, {}).values())
    return not seen or len(root.dtypes) != 1 or root.dtypes <= set(seen.split())


def _joined_by_kernel(found: Iterable[TriagedOperator]) -> list[TriagedOperator]:
    """An operator that calls a faulty one's kernel, and fails alike, is no second cause."""

    def plainest_first(finding: TriagedOperator) -> tuple[int, bool, int]:
        name = finding.op.removeprefix("nn.functional.").partition(".")[0]
        return len(finding.kernels), name not in finding.kernels, -len(finding.failures)

    roots: list[tuple[TriagedOperator, list[str]]] = []
    for finding in sorted(found, key=plainest_first):
        for root, callers in roots if finding.kernels else ():
            if _explains(root, finding):
                root.failures += finding.failures
                callers.append(finding.op)
                break
        else:
            roots.append((finding, []))
    for root, callers in roots:
        if names := sorted(set(callers)):
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            root.problem += f" (also through {', '.join(names[:_MOST_NAMED])}{more})"
    return [root for root, _ in roots]
