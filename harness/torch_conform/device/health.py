"""Checks that a card still works. A poisoned one can return garbage without raising anything."""

import itertools
import operator

import torch

from torch_conform.results.text import describe

# Fresh values each time, so that what an earlier check left in memory cannot pass for a result.
_starts = itertools.cycle(range(1, 1000))


def health_problem(device: torch.device) -> str | None:
    """Moves known values to the card, computes with them, and says what went wrong."""
    start = next(_starts)
    sent = torch.arange(start, start + 16, dtype=torch.float32, device="cpu")
    try:
        moved = sent.to(device)
        if moved.device.type != device.type:
            return f"a tensor sent to {device} is on {moved.device}"
        if moved.cpu().tolist() != sent.tolist():
            return f"values copied to {device} and back come back changed"
        return _arithmetic_problem(sent, moved)
    except Exception as error:
        return describe(error)


def _arithmetic_problem(sent: torch.Tensor, moved: torch.Tensor) -> str | None:
    # One right operator is enough: a single wrong or missing one is for the suites to report.
    problem = None
    for compute in (operator.add, operator.mul):
        try:
            actual, wanted = compute(moved, moved).cpu().tolist(), compute(sent, sent).tolist()
        except NotImplementedError:
            continue
        except Exception as error:
            problem = problem or describe(error)
            continue
        if actual == wanted:
            return None
        problem = problem or f"{compute.__name__} gives {actual[:3]}, not {wanted[:3]}"
    return problem
