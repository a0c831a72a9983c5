"""Counts the collectives that this rank has entered, without importing torch."""

import sys


def collectives_entered() -> int | None:
    """Returns the count: None without a process group, 0 if its back end keeps none."""
    group = getattr(sys.modules.get("torch.distributed"), "group", None)
    if group is None or group.WORLD is None:
        return None
    try:
        return int(group.WORLD._get_sequence_number_for_group())
    except (AttributeError, RuntimeError):
        return 0
