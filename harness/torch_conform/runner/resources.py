"""How much of this machine a run may use. A container's limits count, not the host's size."""

import math
import os
from pathlib import Path

import psutil

HOST_MEMORY_PER_WORKER = 3 * 2**30
CARD_MEMORY_PER_WORKER = 4 * 2**30
# A process costs a driver its own threads, queues and context, and a run gains little from more.
MOST_WORKERS_ON_CARDS = 32
_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    match _cgroup_numbers("cpu.max"):
        case [quota, period]:
            return min(allowed or 1, math.ceil(quota / period))
    return allowed or 1


def free_memory() -> int:
    free: int = psutil.virtual_memory().available
    match _cgroup_numbers("memory.max") + _cgroup_numbers("memory.current"):
        case [limit, used]:
            # What the group has used counts its file cache, which the kernel gives up on demand.
            return min(free, max(limit - used, limit // 2))
    return free


def workers_in(card_memory: int) -> int:
    return card_memory // CARD_MEMORY_PER_WORKER


def default_jobs(cards: int, card_memory: int | None) -> int:
    limits = [max(cores(), cards), free_memory() // HOST_MEMORY_PER_WORKER]
    if card_memory:
        limits.append(cards * max(1, workers_in(card_memory)))
        limits.append(max(cards, MOST_WORKERS_ON_CARDS))
    return max(1, min(limits))


def _cgroup_numbers(name: str) -> list[int]:
    """Returns the numbers in one of the cgroup's files, or none if there is no such limit."""
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):
        return []
