"""Draws that a seed of their own decides, whatever was drawn before."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """In this block the CPU's generator starts from the seed. Afterwards it goes on as it was."""
    with torch.random.fork_rng(devices=[], device_type="cpu"):
        torch.default_generator.manual_seed(seed)
        yield
