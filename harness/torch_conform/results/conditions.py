"""The conditions of a known failure, each on a field of the device's identity."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from torch_conform.errors import unknown
from torch_conform.results.patterns import matches

VERSIONS = ("torch", "triton", "python")
PATTERNS = ("chip", "driver", "compile_backend")
KEYS = (*VERSIONS, *PATTERNS, "isa")
#: What `isa` may name. The last two stand for any instructions that compute in that dtype.
INSTRUCTION_SETS = ("avx2", "avx512", "amx", "neon", "sve", "bf16", "fp16")


def holds(key: str, wanted: str, identity: Mapping[str, Any]) -> bool:
    if key == "tags":
        return not _device_tags(identity).isdisjoint(wanted.split(","))
    actual = str(identity.get(key) or "")
    if key == "isa":
        return all((name in actual.split()) is needed for name, needed in _instruction_sets(wanted))
    if key in PATTERNS:
        return matches(wanted.lower(), actual.lower())
    try:
        return _is_in_range(Version(actual), wanted)
    except InvalidVersion:
        return False


def mistake_in(key: str, wanted: str) -> str | None:
    """Why the condition cannot be read."""
    if key == "isa":
        names = (name for name, _ in _instruction_sets(wanted) if name not in INSTRUCTION_SETS)
        return next((unknown("instruction set", name, INSTRUCTION_SETS) for name in names), None)
    try:
        if key in VERSIONS:
            list(_versions_near(wanted))
    except (InvalidSpecifier, ValueError):
        return (
            f"{key} = '{wanted}' is no version range; write one like '>=2.11,<2.14' or '==2.13.*'"
        )
    return None


def can_hold(key: str, wanted: str) -> bool:
    """Whether any device could meet the condition. None meets '>=2.14,<2.11' or '==2.9,==2.11'."""
    return key not in VERSIONS or any(_is_in_range(v, wanted) for v in _versions_near(wanted))


def _instruction_sets(wanted: str) -> Iterator[tuple[str, bool]]:
    """Yields each named set and whether it is needed: 'avx2, not avx512' rules out the second."""
    for term in map(str.strip, wanted.lower().replace("-", "").split(",")):
        yield term.removeprefix("not ").strip(), not term.startswith("not ")


def _is_in_range(version: Version, wanted: str) -> bool:
    return all(_fulfils(version, specifier) for specifier in SpecifierSet(wanted))


def _fulfils(version: Version, specifier: Specifier) -> bool:
    """Whether the version meets the specifier, compared in as much detail as the specifier gives.

    So a vendor's '2.13.0a0+git1234' counts as 2.13.0 unless it is spelt out, and 3.11.7 is ==3.11.
    """
    release = version.release
    with suppress(InvalidVersion):  # such as '2.13.*'
        named = Version(specifier.version)
        if str(named) != named.base_version and specifier.operator in ("==", "===", "!="):
            return specifier.contains(version, prereleases=True)
        if specifier.operator in ("==", "===", "!=", "<="):
            release = release[: len(named.release)]
    return specifier.contains(".".join(map(str, release)))


def _versions_near(wanted: str) -> Iterator[Version]:
    """Yields versions near the range's limits. If any version is in the range, one of these is."""
    yield Version("0")
    for specifier in SpecifierSet(wanted):
        with suppress(InvalidVersion):
            yield (named := Version(specifier.version.removesuffix(".*")))
            major, minor, patch = (*named.release, 0, 0)[:3]
            for later in (f"{major}.{minor}.{patch + 1}", f"{major}.{minor + 1}", f"{major + 1}"):
                yield Version(later)


def _device_tags(identity: Mapping[str, Any]) -> set[str]:
    """What disabled-tests files call this device."""
    chip = str(identity.get("chip")).lower()
    tags = {str(identity.get("name"))}
    if chip.startswith("ascend"):
        tags.add("910a" if chip.startswith(("ascend910a", "ascend910p")) else "a2")
    return tags
