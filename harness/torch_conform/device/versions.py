"""The versions of torch and Triton that this release has been run on."""

from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

_KNOWN = {"torch": ("2.7", "2.16"), "triton": ("3.2", "3.9")}


def warnings_about(**versions: str | None) -> Iterator[str]:
    """A sentence for each package that is too old, or newer than any that is known."""
    for package, version in versions.items():
        oldest, newest = _KNOWN[package]
        try:
            release = version and Version(version.partition("+")[0]).release[:2]
        except InvalidVersion:
            yield f"{package} {version} is no version that torch-conform knows"
            continue
        if release and release < Version(oldest).release:
            remark = f"is older than {oldest}, the oldest that torch-conform supports"
        elif release and release > Version(newest).release:
            remark = f"is newer than {newest}, the newest that torch-conform knows"
        else:
            continue
        yield f"{package} {version} {remark}: a failure may be due to that, and not to the device"
