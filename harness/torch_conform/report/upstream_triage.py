"""Finds the causes of failures of PyTorch's own tests, from their parameters and their kernels."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from torch_conform.results.coverage import REACHED
from torch_conform.results.records import Result, function_of
from torch_conform.results.signature import signature_of
from torch_conform.results.symptoms import GENERIC

# A kernel is suspected only if so many tests that call it fail, and at least this share of them.
_FEWEST_FAILURES = 2
_LEAST_SHARE = 0.25


def general_signature(failure: Result) -> str:
    """Its signature, with a `*` also where the message repeats the test's operator or dtype."""
    parts, reason = failure.facts.get(GENERIC, {}), failure.reason
    op = parts.get("op", "")
    names = {failure.id.rpartition("::")[2], op, op.rpartition(".")[0], parts.get("dtype", "")}
    for name in sorted(filter(None, names), key=len, reverse=True) if parts else ():
        reason = re.sub(rf"(?<![\w]){re.escape(name)}(?![\w])", "*", reason)
    return signature_of(reason)


def generic_test(result: Result) -> str:
    """The id of the test as it is written, without the device and the parameters."""
    if name := result.facts.get(GENERIC, {}).get("test"):
        return f"{result.id.rpartition('::')[0]}::{name}"
    return function_of(result.id)


def by_suspected_kernel(
    failures: Sequence[Result], passes: Sequence[Result]
) -> Iterator[tuple[str, int, list[Result]]]:
    """Yields kernels, each with the number of passing tests that call it and the failures that do.

    They are ranked by Ochiai's measure: a kernel that most failures call, and few passes.
    """
    left = [(failure, _kernels(failure)) for failure in failures]
    passing = Counter(kernel for result in (passes if left else ()) for kernel in _kernels(result))
    while failing := Counter(kernel for _, kernels in left for kernel in kernels):
        shares = {k: n / (n + passing[k]) for k, n in failing.items() if n >= _FEWEST_FAILURES}
        # With no pass to compare with, every kernel would be as likely.
        suspects = [k for k, share in shares.items() if share >= _LEAST_SHARE and passing]
        if not suspects:
            return
        kernel = max(sorted(suspects), key=lambda each: failing[each] * shares[each])
        yield kernel, passing[kernel], [failure for failure, kernels in left if kernel in kernels]
        left = [pair for pair in left if kernel not in pair[1]]


def _kernels(result: Result) -> set[str]:
    return {name.partition(".")[0].rstrip("_") for name in result.facts.get(REACHED, ())}
