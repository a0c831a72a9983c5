"""Does a worker's one task. Importing this module does not import torch, which may raise."""

import os
import re
import warnings
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from torch_conform.device import registry
from torch_conform.device.detect import detect
from torch_conform.errors import InconclusiveError
from torch_conform.results import known_files
from torch_conform.worker import protocol

if TYPE_CHECKING:
    from torch_conform.device.target import Target


def perform(assignment: protocol.Assignment, channel: Connection) -> None:
    task = assignment.task
    if isinstance(task, protocol.Detect):
        return channel.send(detect(assignment.choice))
    registry.import_torch(assignment.choice)
    import torch

    from torch_conform.device.target import Target

    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"].partition(",")[0] or 1))
    target = Target(assignment.choice)
    if isinstance(task, protocol.Survey):
        return _survey(target, task, channel)
    cards = assignment.cards
    target.assign(range(len(cards)) if assignment.pin else cards)

    def start() -> None:
        os.environ.update(assignment.pin)  # the test file may have chosen a card of its own
        if isinstance(task, protocol.OpenFile) and task.filter.selection.no_fallback:
            _start_without_fallback(target)
        else:
            target.start()
        if assignment.pin and (visible := target.adapter.count()) != len(cards):
            raise InconclusiveError(f"{dict(assignment.pin)} leaves {visible} cards visible")

    if isinstance(task, protocol.Probe) or not task.planning:
        start()
    channel.send(protocol.Started())
    if isinstance(task, protocol.Probe):
        return _probe(target, task, channel)
    from torch_conform.worker.session import Session

    return Session(target, task, channel, start).run()


def _start_without_fallback(target: "Target") -> None:
    """A back end warns once, so no test would hear of what the health check ran on the CPU."""
    with warnings.catch_warnings(record=True) as warned:
        target.start()
    pattern = target.adapter.fallback_warning
    for warning in warned:
        if pattern and re.search(pattern, str(warning.message)):
            raise InconclusiveError(f"--no-fallback: already at the start, {warning.message}")


def _survey(target: "Target", task: protocol.Survey, channel: Connection) -> None:
    cards = target.available_cards()
    channel.send(protocol.Cards({card: target.adapter.pin(card) for card in cards}))
    target.start([cards[task.position]])
    if task.after_fork:
        import torch

        # This raises if the parent has ever run a backward pass.
        torch.ones(1, requires_grad=True).sum().backward()
    known = target.source.known_failures
    channel.send(
        protocol.DeviceReport(
            identity=target.identity(),
            memory=target.adapter.memory(target.device),
            capabilities=target.capabilities,
            declared=target.declared,
            known_failures=(str(known), known_files.read(known)) if known.exists() else None,
        )
    )


def _probe(target: "Target", task: protocol.Probe, channel: Connection) -> None:
    for capability in task.capabilities:
        why_not = target.why_not(capability)
        channel.send(why_not)
        if why_not and target.health_problem():
            return  # the next ones get a fresh process
