"""Tests that have moved. Their released ids still name them, in commands, patterns and old runs."""

import re

_IN_TREE_DEVICES = ("cpu", "cuda", "xpu", "mps", "hpu", "xla", "lazy", "mtia")
_PRIVATE_USE = re.compile(r"PRIVATEUSE1(?=::|\*|$)")
_NEW_NAMES = {
    f"suites/kernels/test_triton_{name}.py": f"suites/triton/test_triton_{name}.py"
    for name in ("atomics", "casts", "globals", "large_offsets", "loops", "masks", "tiles")
}
_OLD_NAMES = {new: old for old, new in _NEW_NAMES.items()}


def current_id(test_id: str) -> str:
    """Today's id for that of a test or a file."""
    file, separator, name = test_id.partition("::")
    return _NEW_NAMES.get(file, file) + separator + name


def every_id(test_id: str) -> list[str]:
    """The ids that the test has had, today's first."""
    file, separator, name = current_id(test_id).partition("::")
    return [each + separator + name for each in (file, _OLD_NAMES.get(file)) if each]


def on_device(name: str, device_type: str) -> str:
    """Spells PyTorch's generated classes as they are named here, in an id or a pattern.

    For an out-of-tree device, torch ends a process's first class with PRIVATEUSE1 and the rest with
    the device's name. Here all end with the name, and the other spelling means the same.
    """
    if not device_type or device_type in _IN_TREE_DEVICES:
        return name
    return _PRIVATE_USE.sub(device_type.upper(), name)
