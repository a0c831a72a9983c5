"""The kernels that a port has, or is expected to have, as the dispatcher lists them."""

import re
from functools import cache

import torch

from torch_conform.ops.spec import spec_of

_TORCH_NAMESPACES = re.compile(
    r"aten|prims?|debugprims|_?c10d\w*|_?quantiz\w+|mkl\w*|onednn|sparse|profiler|inductor\w*"
    r"|fsdp|symm_mem|_dtensor|_native|_test|torch_conform"
)
_LIBRARIES = ("cudnn", "miopen", "mkldnn", "nnpack", "_cslt_", "kleidi", "_dyn_quant_")
_COMPOSITE = "CompositeImplicitAutograd"
# Those for which the suite makes no call, though their specs allow one.
_LEFT_OUT = {
    "set": "it changes which memory a tensor has, and computes nothing",
    "hash_tensor": "its result is uint64, which torch calls experimental",
    "_stack.out": "the code that every device but the CPU shares concatenates instead",
    "_scaled_mm.out": "only the form without `out=` is called",
    "_fused_moving_avg_obs_fq_helper": "no call of it has been written",
}


@cache
def is_custom(name: str) -> bool:
    """Whether a name such as 'acme::rms_norm' is that of an operator from outside torch."""
    namespace, separator, _ = name.partition("::")
    return (
        bool(separator) and namespace.isidentifier() and not _TORCH_NAMESPACES.fullmatch(namespace)
    )


@cache
def inventory(device_type: str) -> dict[str, str]:
    """Each overload with a dense kernel of its own, here or on the CPU, and why it is not judged.

    The CPU's are those that a port must write. Those of a maker's library count only for a device
    that registers them itself, and that does not compute on the host.
    """
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    of_the_cpu = {
        name
        for name in registered("CPU")
        if name.startswith("aten::")
        and not torch._C._dispatch_has_kernel_for_dispatch_key(name, _COMPOSITE)
    }
    own = registered(torch._C._dispatch_key_for_device(device_type))
    names = of_the_cpu.union(n for n in own if n.startswith("aten::") or is_custom(n))
    libraries = {name for name in of_the_cpu if any(each in name for each in _LIBRARIES)}
    return {name: _why_not(name) for name in sorted(names - libraries)}


def _why_not(name: str) -> str:
    if is_custom(name):
        return "no test gives it to `custom_operator`"
    overload = name.removeprefix("aten::")
    op = spec_of(base := overload.partition(".")[0].removesuffix("_"))
    without_values = "" if op.has_values else "its result has no values to judge"
    return op.unchecked or _LEFT_OUT.get(overload, _LEFT_OUT.get(base)) or without_values
