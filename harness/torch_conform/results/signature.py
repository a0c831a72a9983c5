"""What stays the same in a failure's message from one run and seed to the next."""

import re

from torch_conform.results.patterns import matches

_LONGEST = 160
_DETAILS = re.compile(r"; worst at .*| Did you mean.*|; Exception: Caused by .*")
_VARYING = re.compile(
    r"""
    (?<![\w.])(?:[\w.~-]*/)+[\w.-]+\.\w+(?::\d+)? | (?<![\w.])(?:/[\w.-]+){2,}  # a path
    | (?<![\w.])(?<![Cc]ode\ )(?<![Cc]ode\ is\ )(?<![Ee]rrno\ )  # but for an error's code,
      [-+]?(?:\d(?:[\w]|[.,]\d|(?<=e)[-+])*|nan\b|inf\b)         # any number
    """,
    re.VERBOSE,
)
_SEVERAL = re.compile(r"\*(?:(?:, |x)?\*)+")


def signature_of(reason: str) -> str:
    """The message with a `*` for each number and path. It is a pattern that finds the message."""
    masked = _VARYING.sub("*", _DETAILS.sub("", reason.removesuffix("...")))
    return _SEVERAL.sub("*", masked)[:_LONGEST].strip() or "*"


def has_signature(reason: str, signature: str) -> bool:
    return matches(f"*{signature}*", reason)
