"""Turns a call of one maker's kernel into the call that a program would make on any device."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call
from torch_conform.calls.schema import Arguments, Overload, argument_names, name_of

aten = torch.ops.aten

_ATTENTION = re.compile(r"_scaled_dot_product_\w*attention\w*")
_BATCH_NORM = re.compile(r"(cudnn|miopen)_batch_norm(_backward)?")
_NORM_BACKWARD = re.compile(r"native_(layer|group|batch)_norm_backward")
_ONE_MAKERS = re.compile(
    r"cudnn|miopen|mkldnn|_mps|_for_cpu|_fused_rms_norm|_attention_(for|back)ward"
)
# By the name in torch's own batch norm, that in a library's.
_RENAMED = {
    "momentum": "exponential_average_factor",
    "eps": "epsilon",
    "grad_out": "grad_output",
    "save_invstd": "save_var",
}


def portable(overload: Overload, a: Arguments) -> tuple[str, Callable[..., Any], Arguments]:
    """The name of the kernel whose inputs it needs, a function, and its arguments by keyword."""
    name = name_of(overload)
    if _ATTENTION.fullmatch(name):
        options = {
            key: a[key] for key in ("query", "key", "value", "dropout_p", "is_causal", "scale")
        }
        options["attn_mask"] = a.get("attn_mask", a.get("attn_bias"))
        options["enable_gqa"] = a["query"].shape[-3] != a["key"].shape[-3]
        return name, _attention, options | {"sent": a.get("grad_out", a.get("grad_out_"))}
    if match := _BATCH_NORM.fullmatch(name):
        native = getattr(aten, f"native_batch_norm{match[2] or ''}").default
        known = a | {"train": True, "output_mask": [True] * 3}
        given = {key: known[_RENAMED.get(key, key)] for key in argument_names(native)}
        return portable(native, given)
    if _NORM_BACKWARD.fullmatch(name):
        return name, partial(_norm_backward, overload), a
    return name, overload, a


def _attention(
    query: Tensor, key: Tensor, value: Tensor, sent: Tensor | None, **options: Any
) -> Any:
    """With `sent`, a gradient for its result, the backward pass too."""
    q, k, v = (x.detach().requires_grad_(sent is not None) for x in (query, key, value))
    result = torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)
    return result if sent is None else torch.autograd.grad(result, (q, k, v), sent)


def _norm_backward(overload: Overload, /, **a: Any) -> Any:
    """With statistics from the device's own forward pass, as back ends differ in their dtype."""
    forward, given = _forward_of_norm(overload, a)
    _, *statistics = forward(**given)
    names = ("mean", "rstd") if "mean" in a else ("save_mean", "save_invstd")
    return overload(**a | dict(zip(names, statistics, strict=True)))


def _forward_of_norm(backward: Overload, a: Arguments) -> tuple[Overload, Arguments]:
    forward = getattr(aten, name_of(backward).removesuffix("_backward")).default
    known = {"bias": None, "eps": 1e-5, "momentum": 0.1, "training": a.get("train")} | a
    return forward, {key: known[key] for key in argument_names(forward)}


def as_call(function: Callable[..., Any], a: Arguments) -> Call:
    """What `portable` gave, as data. A gradient that needs its forward pass is left to autograd."""
    if function is _attention:
        options, is_backward = dict(a), a["sent"] is not None
        *operands, _ = (options.pop(name) for name in ("query", "key", "value", "sent"))
        args = tuple(x.detach().requires_grad_(is_backward) for x in operands)
        return Call(args, options, "nn.functional.scaled_dot_product_attention", is_backward)
    overload: Any = function
    if is_backward := isinstance(function, partial):
        overload, a = _forward_of_norm(overload.args[0], a)
        if a["weight"] is not None:
            a["bias"] = torch.zeros_like(a["weight"])
        for name in ("input", "weight", "bias"):
            a[name] = a[name] if a[name] is None else a[name].detach().requires_grad_()
    return Call((), a, str(overload), is_backward)


def is_one_makers(name: str) -> bool:
    """Whether torch calls this kernel only on some devices, and `portable` knows no other."""
    is_translated = _ATTENTION.fullmatch(name) or _BATCH_NORM.fullmatch(name)
    return bool(_ONE_MAKERS.search(name)) and not is_translated
