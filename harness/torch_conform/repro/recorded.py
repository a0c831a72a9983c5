"""A recording's call as drafts: cut down first, since a model's tensors fit in no script."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from torch_conform.calls import Call, is_inexact, leaves, storage_of
from torch_conform.calls.schema import computation_named
from torch_conform.recording import arguments, replays
from torch_conform.recording.arguments import Place
from torch_conform.recording.portable import as_call
from torch_conform.repro import shrink
from torch_conform.repro.draft import Draft
from torch_conform.repro.source import NoScriptError
from torch_conform.results import recordings

# The elements of the largest tensor, in each try.
_SIZES = (2**10, 2**16, 2**22)


def call_in(file: Path, test_id: str) -> Call:
    """The test's call, on values of the kind that it had."""
    (recorded, *_) = (x for x in recordings.read(file) if f"-{replays.digest_of(x)}]" in test_id)
    given = {name: arguments.read(value) for name, value in recorded.args.items()}
    if Place(is_host=True) in (leaf for leaf in leaves(given) if isinstance(leaf, Place)):
        raise NoScriptError("its result is on the host")
    torch.default_generator.manual_seed(0)
    function, ready, on_host = replays.prepared(computation_named(recorded.op), given)
    call = as_call(function, ready).mapped(lambda leaf: "cpu" if isinstance(leaf, Place) else leaf)
    return replace(
        call,
        free=tuple(index for index, x in enumerate(call.tensors) if is_inexact(x)),
        on_host=tuple(index for index, x in enumerate(call.tensors) if id(x) in on_host),
    )


def starts(call: Call) -> Iterator[Draft]:
    for most in _SIZES:
        yield Draft(smaller := _cut_down(call, most))
        if smaller is call:
            return


def _cut_down(call: Call, most: int) -> Call:
    while (largest := max(call.tensors, key=Tensor.numel, default=None)) is not None:
        if largest.numel() <= most or (size := max(largest.shape)) < 4:
            break
        call = shrink.narrowed(call, size, 0, size // 2).mapped(_without_its_base)
    return call


def _without_its_base(leaf: object) -> object:
    """A small view of a large tensor would bring all of that along."""
    if isinstance(leaf, Tensor) and len(storage_of(leaf)) > max(leaf.numel(), _SIZES[0]) * 4:
        return leaf.detach().clone().requires_grad_(leaf.requires_grad)
    return leaf
