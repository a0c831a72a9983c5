"""Where Ascend's kernels differ from the simulated device's. The messages are the maker's."""

import os
import time

import torch

from torch_conform.sim.kernel import Kernel

from . import _C

WITHOUT_A_KERNEL = ("atan", "erfinv")


def dispatcher_fallback(kernel, x, *, out):
    """csrc/aten/VariableFallbackKernel.cpp, which ends in torch's `cpu_fallback`."""
    name = kernel.qualified_name
    if os.environ.get("TORCH_NPU_FALLBACK_CPU_DISABLE") == "1":
        raise RuntimeError(
            f"The operator '{name}' would execute its main computation on CPU through dispatcher "
            "backend fallback, but CPU fallback is disabled by TORCH_NPU_FALLBACK_CPU_DISABLE=1."
        )
    _C.warn_once(
        f"CAUTION: The operator '{name}' is not currently supported on the NPU backend and will "
        "fall back to run on the CPU. This may have performance implications.",
        "npu_cpu_fallback",
    )
    (on_cpu,) = torch.ops.aten._to_cpu([x])
    return out.resize_(x.shape).copy_(getattr(torch, kernel.name)(on_cpu))


def sinc(kernel, x, *, out):
    """One of the kernels in libtorch_npu that call the CPU themselves, in other words."""
    _C.warn_once(
        "Warning: kernel [sinc] is not supported by NPU currently. "
        "Now this kernel is running on CPU.",
        "operator()",
    )
    return out.resize_(x.shape).copy_(x.cpu().sinc())


def cann_error(first_line, cause):
    now = time.strftime("%Y-%m-%d-%H:%M:%S")
    return RuntimeError(
        f"{first_line}\n[ERROR] {now} (PID:{os.getpid()}, Device:0, RankID:-1) ERR00100 PTA call "
        f"acl api failed.\nEZ9999: Inner Error!\nEZ9999: [PID: {os.getpid()}] {now}.258.321 {cause}"
        "\n        TraceBack (most recent call last):"
    )


def failing(cause):
    """csrc/core/npu/NPUException.h: the first line names only the call that heard of the error."""

    def kernel(*args, **kwargs):
        raise cann_error(
            "npuSynchronizeDevice:torch_npu/csrc/core/npu/NPUStream.cpp:508 NPU function error: "
            "AclrtSynchronizeDeviceWithTimeout, error code is 507035",
            cause,
        )

    return kernel


def to_copy(kernel, x, **options):
    """csrc/aten/common/ToKernelNpu.cpp: a cast to float64 is refused, though a move is not."""
    is_cast = not x.is_cpu and (options.get("device") or x.device).type == "npu"
    if is_cast and options.get("dtype") is torch.float64 is not x.dtype:
        _C.warn_once("Device do not support double dtype now, dtype cast replace with float.", "to")
        options["dtype"] = torch.float32
    layout = options.get("memory_format") or torch.preserve_format
    place = {"dtype": options.get("dtype"), "device": options.get("device")}
    return torch.empty_like(x, **place, memory_format=layout).copy_(x)


SPECIAL = {
    **dict.fromkeys((f"aten::{name}.out" for name in WITHOUT_A_KERNEL), dispatcher_fallback),
    "aten::sinc.out": sinc,
    "aten::_to_copy": to_copy,
    "aten::acosh.out": failing("Cannot find bin of op Acosh, integral key 0/1/|float/ND/."),
    "aten::asinh.out": failing("The error from device(chipId:0), there is an aivec error."),
}
_call = Kernel.__call__


def install():
    def call(kernel, /, *args, **kwargs):
        name = kernel.qualified_name
        if f"{name}.out" in SPECIAL:  # torch makes the other forms from that one
            return call(Kernel(f"{name}.out"), *args, out=torch.empty_like(args[0]))
        return SPECIAL.get(name, _call)(kernel, *args, **kwargs)

    Kernel.__call__ = call
