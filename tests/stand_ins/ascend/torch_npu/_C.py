"""The runtime. As in csrc/core/npu/NPUFunctions.cpp, it looks for its cards only once."""

import functools
import os
import time

CARDS = int(os.environ.get("STAND_IN_CARDS", "1"))


def cards_in_the_variable():
    named = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    cards = list(range(CARDS)) if named is None else [int(n) for n in named.split(",") if n]
    return [card for card in cards if card < CARDS] if cards == sorted(set(cards)) else []


cards = functools.cache(cards_in_the_variable)


def _npu_getDeviceCount():
    return len(cards())


def warn(text, function):
    """csrc/core/npu/NPUException.cpp bypasses Python's handler, and so writes to descriptor 2."""
    is_silenced = os.environ.get("TORCH_NPU_WARNING_DISABLE") == "1"
    if not is_silenced and os.environ.get("RANK", "0") == "0":
        place = f"[W{time.strftime('%m%d %H:%M:%S')}.{time.time_ns() % 10**9} Kernel.cpp:51]"
        os.write(2, f"{place} Warning: {text} (function {function})\n".encode())


warn_once = functools.cache(warn)
