"""Does a worker's one task. Importing this module does not import torch, which may raise."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from torch_conform.device import registry, versions
from torch_conform.device.detect import detect
from torch_conform.errors import InconclusiveError
from torch_conform.results import known_files
from torch_conform.results.text import describe
from torch_conform.worker import protocol

if TYPE_CHECKING:
    from torch_conform.device.target import Target


def perform(assignment: protocol.Assignment, channel: Connection) -> None:
    task = assignment.task
    if isinstance(task, protocol.Detect):
        return channel.send(detect(assignment.choice))
    registry.import_torch(assignment.choice)
    import torch

    try:
        from torch_conform.device.target import Target
    except Exception as error:
        for warning in versions.warnings_about(torch=torch.__version__):
            raise InconclusiveError(f"{warning}\n{describe(error)}") from None
        raise

    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"].partition(",")[0] or 1))
    if inductor := sys.modules.get("torch._inductor.config"):
        # It was imported before the fork, and would start a compiler for each core in each worker.
        inductor.compile_threads = int(os.environ["TORCHINDUCTOR_COMPILE_THREADS"])  # type: ignore[attr-defined]
    target = Target(assignment.choice)
    if isinstance(task, protocol.Survey):
        return _survey(target, task, channel)
    target.is_exclusive = assignment.is_exclusive
    if target.fallbacks:
        target.fallbacks.read_printed = partial(_read_printed, channel, os.getpid())
    target.assign(range(len(assignment.cards)) if assignment.pin else assignment.cards)

    def start() -> None:
        os.environ.update(assignment.pin)  # the test file may have chosen a card of its own
        target.start()
        if assignment.pin:
            _check_pinning(target, assignment)
        if isinstance(task, protocol.OpenFile) and target.fallbacks:
            target.fallbacks.note_early_messages(refuse=task.filter.selection.no_fallback)

    if isinstance(task, protocol.Probe) or not task.planning:
        start()
    channel.send(protocol.Started())
    if isinstance(task, protocol.Probe):
        return _probe(target, task, channel)
    from torch_conform.worker.session import Session

    return Session(target, task, channel, start).run()


def _read_printed(channel: Connection, pid: int) -> list[str]:
    """Asks the controller for the printed lines that announce a fallback.

    It has the process's output, even what C++ wrote straight to standard error.
    """
    if os.getpid() != pid:
        return []
    ctypes.CDLL(None).fflush(None)
    channel.send(protocol.ReadPrinted())
    return list(channel.recv())


def _check_pinning(target: "Target", assignment: protocol.Assignment) -> None:
    pin = ", ".join(f"{variable}={value}" for variable, value in assignment.pin.items())
    if (visible := target.adapter.count()) != len(assignment.cards):
        raise protocol.WrongCardError(f"{pin} leaves {visible} cards visible")
    # A back end's count may only repeat the variable, whatever the driver made of it.
    for device, wanted in zip(target.devices, assignment.card_ids, strict=True):
        if wanted and (found := target.adapter.card_id(device)) != wanted:
            raise protocol.WrongCardError(f"{pin} leads to the card {found}, not to {wanted}")


def _card_ids(target: "Target") -> dict[int, str]:
    """Returns each card's id, or nothing if the ids do not tell the cards apart."""
    ids, count = {}, target.adapter.count()
    for card in range(count) if count > 1 else ():
        with suppress(Exception):  # a broken card is found when it is used
            ids[card] = target.adapter.card_id(target.adapter.device(card)) or ""
    return ids if len(set(filter(None, ids.values()))) == len(ids) else {}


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
            known_failures=known_files.with_includes(known) if known.exists() else [],
            card_ids=_card_ids(target),
            fallback_wording=target.fallbacks.wording if target.fallbacks else None,
            notes=target.notes(),
        )
    )
    with suppress(EOFError):
        channel.recv()


def _probe(target: "Target", task: protocol.Probe, channel: Connection) -> None:
    for capability in task.capabilities:
        why_not = target.why_not(capability)
        channel.send(why_not)
        if why_not and target.health_problem():
            return  # the next ones get a fresh process
