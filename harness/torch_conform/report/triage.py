"""Groups unexpected results by their likely cause."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from torch_conform.report import operator_triage, upstream_triage
from torch_conform.results.differences import is_about_values
from torch_conform.results.fallbacks import fallbacks_of, totals
from torch_conform.results.records import Result, Status, file_of, function_of
from torch_conform.results.run import Verdict
from torch_conform.results.signature import signature_of
from torch_conform.results.subjects import missing_kernel, subject_of
from torch_conform.results.symptoms import CPU_ONLY, GENERIC, has_raised, kernel_at_fault
from torch_conform.results.text import counted

# An error that so many operators give is not about any one of them.
_MANY_OPERATORS = 4

K = TypeVar("K", bound=Hashable)


@dataclass
class Cause:
    subject: str  # an operator or a file, if there is one
    problem: str
    failures: list[Result]
    kernels: frozenset[str] = field(default_factory=frozenset)
    is_missing_operator: bool = False
    is_the_devices: bool = True
    models: tuple[str, ...] = ()  # the recordings in which it fails a call

    @property
    def cost(self) -> str:
        tests = counted(len(self.failures), "test")
        return f"{tests} and {counted(len(self.models), 'model')}" if self.models else tests

    def __str__(self) -> str:
        named = f"{self.subject}: " if self.subject else ""
        return f"{named}{self.problem}, {self.cost}"


def causes_of(verdicts: Sequence[Verdict], recordings: Collection[str] = ()) -> list[Cause]:
    """Ranked by the models that they block, then by tests. Each unexpected result is in one."""
    news = [verdict for verdict in verdicts if verdict.is_news]
    passes = [v.result for v in verdicts if v.result.status is Status.PASS] if news else []
    fixed: dict[str, list[Result]] = defaultdict(list)
    for verdict in (v for v in news if v.result.status is Status.PASS):
        fixed[verdict.known].append(verdict.result)
    causes = [Cause("", f"passed, though known to fail ({why})", r) for why, r in fixed.items()]
    causes += group([v.result for v in news if v.result.status is not Status.PASS], passes)
    for cause in causes:
        files = {file_of(r.id) for r in cause.failures if r.status is not Status.PASS}
        cause.models = tuple(sorted(files.intersection(recordings)))
    return sorted(
        causes, key=lambda c: (not c.is_the_devices, -len(c.models), -len(c.failures), str(c))
    )


def group(failures: Sequence[Result], passes: Sequence[Result]) -> list[Cause]:
    kinds = _by(failures, _kind)
    operators = _by(kinds["operator"], _error_of)
    widespread = [
        failure
        for error, results in operators.items()
        if error and len({subject_of(r.id).op for r in results}) >= _MANY_OPERATORS  # type: ignore[union-attr]
        for failure in results
    ]
    ids = {failure.id for failure in widespread}
    own = [failure for failure in kinds["operator"] if failure.id not in ids]
    causes = [
        Cause(found.op, found.problem, found.failures, found.kernels)
        for found in operator_triage.findings(own, passes)
    ]
    others = list(_unless_they_name_a_kernel([*widespread, *kinds["other"]], causes))
    to_write = [*missing_operators(kinds["missing"]), *_refused_fallbacks(kinds["fallback"])]
    elsewhere = [
        replace(
            cause, problem=f"before any use of the device: {cause.problem}", is_the_devices=False
        )
        for cause in _by_signature(kinds["cpu"], passes)
    ]
    return [*to_write, *causes, *_by_kernel_or_signature(others, passes), *elsewhere]


def _by_kernel_or_signature(failures: list[Result], passes: Sequence[Result]) -> Iterator[Cause]:
    """One wrong kernel fails many of PyTorch's tests, with messages that do not name it."""
    wrong = [r for r in failures if GENERIC in r.facts and is_about_values(r.reason)]
    placed: set[str] = set()
    for kernel, passing, results in upstream_triage.by_suspected_kernel(wrong, passes):
        placed.update(result.id for result in results)
        problem = f"suspected of wrong values: these tests call it, and {passing:,} that pass"
        yield Cause(kernel, problem, results)
    yield from _by_signature([r for r in failures if r.id not in placed], passes)


def _refused_fallbacks(failures: Sequence[Result]) -> Iterator[Cause]:
    """One for each operator. A test that met several goes to its own, or else to the rarest."""
    tests = {total.operator: total.tests for total in totals(failures)}

    def blamed(result: Result) -> str:
        subject = subject_of(result.id)
        own = f"::{subject.op.removeprefix('nn.functional.')}" if subject else None
        return min(
            fallbacks_of(result), key=lambda op: (not (own and op.endswith(own)), tests[op], op)
        )

    for operator, results in _by(failures, blamed).items():
        dtypes = sorted({dtype for result in results for dtype in fallbacks_of(result)[operator]})
        problem = "falls back to the CPU" + f", in {', '.join(dtypes)}" * bool(dtypes)
        yield Cause(operator, problem, results)


def missing_operators(results: Iterable[Result]) -> list[Cause]:
    """Ranked by the tests that they block."""
    blocked = _by((r for r in results if _kind(r) == "missing"), lambda r: missing_kernel(r.reason))
    causes = [Cause(str(k), "missing", r, is_missing_operator=True) for k, r in blocked.items()]
    return sorted(causes, key=lambda cause: (-len(cause.failures), cause.subject))


def _by(results: Iterable[Result], key: Callable[[Result], K]) -> dict[K, list[Result]]:
    groups: dict[K, list[Result]] = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def _kind(result: Result) -> str:
    if result.facts.get("only_fell_back"):
        return "fallback"
    if result.status is Status.UNSUPPORTED and missing_kernel(result.reason):
        return "missing"
    if result.facts.get(CPU_ONLY):
        return "cpu"
    return "operator" if subject_of(result.id) else "other"


def _error_of(result: Result) -> str:
    """Nothing for a wrong value, whose message says little about its cause."""
    is_error = result.status is not Status.FAIL or has_raised(result)
    return signature_of(result.reason) if is_error else ""


def _unless_they_name_a_kernel(failures: list[Result], causes: list[Cause]) -> Iterator[Result]:
    """A model's failure names the operator that diverged. It joins that operator's cause."""
    by_size = sorted(causes, key=lambda cause: (-len(cause.kernels), len(cause.failures)))
    by_kernel = {kernel: cause for cause in by_size for kernel in cause.kernels}
    for failure in failures:
        kernel = kernel_at_fault(failure)
        if kernel and kernel in by_kernel and not subject_of(failure.id):
            by_kernel[kernel].failures.append(failure)
        else:
            yield failure


def _by_signature(failures: Sequence[Result], passes: Sequence[Result]) -> Iterator[Cause]:
    def key(result: Result) -> tuple[str, str]:
        is_specific = _error_of(result) and result.status in (Status.FAIL, Status.UNSUPPORTED)
        return "" if is_specific else file_of(result.id), upstream_triage.general_signature(result)

    passing = _by(passes if failures else (), lambda result: function_of(result.id))
    for (_, signature), results in _by(failures, key).items():
        files = {file_of(result.id) for result in results}
        tests = set(map(upstream_triage.generic_test, results))
        siblings = [result for test in tests for result in passing.get(test, ())]
        problem = results[0].reason if len(results) == 1 else signature
        if parameters := _telling_parameters(results, siblings):
            problem += f", only with {' and '.join(parameters)}"
        for part in ("op", "dtype"):
            names = {result.facts.get(GENERIC, {}).get(part) for result in results}
            problem += (
                f", all with {min(names)}" if len(names) == 1 < len(results) and all(names) else ""
            )
        subject = tests.pop() if len(tests) == 1 else files.pop() if len(files) == 1 else ""
        yield Cause(subject, problem, results)


def _telling_parameters(failures: Sequence[Result], passes: Sequence[Result]) -> list[str]:
    """Those that every failure has, and some pass of the same tests lacks."""

    def counts(results: Sequence[Result]) -> Counter[str]:
        lists = (result.id.partition("[")[2].removesuffix("]").split("-") for result in results)
        return Counter(name for names in lists for name in dict.fromkeys(names) if name)

    failing, passing = counts(failures), counts(passes)
    return [
        n for n, count in failing.items() if count == len(failures) and passing[n] < len(passes)
    ]
