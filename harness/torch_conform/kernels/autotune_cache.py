"""Carries the choices of Triton's autotuner to other ranks, and to later runs.

Ranks that tune apart choose different configs, and then compute different bits. `kernels` maps a
name to each autotuned kernel. The choices travel as a JSON list of {kernel, key, config}.

Strict mode refuses choices that leave out a kernel, or that name a kernel or a config that is not
here. Otherwise those are passed over. What is refused changes nothing.
"""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch.distributed as dist
from triton.runtime import Autotuner

Kernels = Mapping[str, Any]
Choice = tuple[Autotuner, tuple[Any, ...], Any]  # a kernel's tuner, a key and a config


class AutotuneCacheError(Exception):
    """The choices cannot be written down, or do not fit these kernels."""


def sync(kernels: Kernels, *, strict: bool = True) -> None:
    """Gives every rank the choices of rank 0. Without a process group it does nothing.

    All ranks must call it. If one cannot do its part, all raise, so that none is left waiting.
    """
    if not (dist.is_available() and dist.is_initialized()):
        return
    problem, message, choices = "", [""], []
    if dist.get_rank() == 0:
        try:
            message = [_encode(kernels, strict)]
        except Exception as error:
            problem = f"rank 0 cannot send its choices: {error}"
    dist.broadcast_object_list(message, src=0)
    if message[0]:
        try:
            choices = _decode(message[0], kernels, strict)
        except Exception as error:
            problem = f"rank {dist.get_rank()} refuses the choices of rank 0: {error}"
    problems = [""] * dist.get_world_size()
    dist.all_gather_object(problems, problem)
    if any(problems):
        raise AutotuneCacheError("; ".join(filter(None, problems)))
    _adopt(choices)


def save(kernels: Kernels, path: str | os.PathLike[str], *, strict: bool = True) -> None:
    """Writes the choices to a file. A reader sees the old file or the new one, never a part."""
    text, file = _encode(kernels, strict), Path(path)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, file.name)
        draft.write_text(text)
        draft.replace(file)


def load(kernels: Kernels, path: str | os.PathLike[str], *, strict: bool = True) -> None:
    """Reads the choices from a file. Those for keys that it lacks stay as they are."""
    try:
        _adopt(_decode(Path(path).read_bytes(), kernels, strict))
    except AutotuneCacheError as error:
        raise AutotuneCacheError(f"{path}: {error}") from None


def _encode(kernels: Kernels, strict: bool) -> str:
    tuners = _tuners(kernels)
    entries: list[dict[str, Any]] = [
        {"kernel": name, "key": _plain_key(name, key), "config": _settings(config)}
        for name, tuner in tuners.items()
        for key, config in tuner.cache.items()
    ]
    if strict:
        _refuse_missing(tuners, {entry["kernel"] for entry in entries})
    return json.dumps(entries, indent=1)


def _decode(text: str | bytes, kernels: Kernels, strict: bool) -> list[Choice]:
    tuners, choices, entries = _tuners(kernels), [], _entries(text)
    for name, key, settings in entries:
        offered = tuners[name].configs if name in tuners else []
        # The kernel's own object, not a copy: it may have a pre_hook, which JSON cannot hold.
        config = next((config for config in offered if _settings(config) == settings), None)
        if config is not None:
            choices.append((tuners[name], key, config))
        elif strict and name in tuners:
            raise AutotuneCacheError(f"kernel '{name}' has no config {settings}")
        elif strict:
            raise AutotuneCacheError(f"unknown kernel '{name}'")
    if strict:
        _refuse_missing(tuners, {name for name, _, _ in entries})
    return choices


def _adopt(choices: list[Choice]) -> None:
    for tuner, key, config in choices:
        tuner.cache[key] = config


def _entries(text: str | bytes) -> list[tuple[str, tuple[Any, ...], Any]]:
    try:
        listed = json.loads(text)
    except ValueError as error:
        raise AutotuneCacheError(f"not JSON: {error}") from None
    entries = []
    for entry in listed if isinstance(listed, list) else [None]:
        match entry:
            case {"kernel": str(name), "key": list(key), "config": dict(settings)}:
                entries.append((name, _plain_key(name, key), settings))
            case _:
                raise AutotuneCacheError("not a list of {kernel, key, config}")
    return entries


def _tuners(kernels: Kernels) -> dict[str, Autotuner]:
    tuners = {}
    for name, kernel in kernels.items():
        while not isinstance(kernel, Autotuner):  # it may be under `triton.heuristics`
            if (kernel := getattr(kernel, "fn", None)) is None:
                raise AutotuneCacheError(f"kernel '{name}' is not autotuned")
        tuners[name] = kernel
    return tuners


def _refuse_missing(tuners: dict[str, Autotuner], present: set[str]) -> None:
    for name, tuner in tuners.items():
        # Triton neither tunes nor caches a kernel that has one config.
        if name not in present and len(tuner.configs) > 1:
            raise AutotuneCacheError(f"kernel '{name}' is missing: it has not been tuned")


def _plain_key(name: str, key: Any) -> Any:
    """Returns the key with tuples for lists, as in Triton's cache. It ends with the dtypes."""
    if isinstance(key, list | tuple):
        return tuple(_plain_key(name, part) for part in key)
    if not isinstance(key, int | float | str | None):
        raise AutotuneCacheError(f"kernel '{name}' has {key!r} in a key, which JSON cannot hold")
    return key


def _settings(config: Any) -> Any:
    """Returns a config's settings, warps and stages included, as they come back from JSON."""
    return json.loads(json.dumps(config.all_kwargs(), default=str))
