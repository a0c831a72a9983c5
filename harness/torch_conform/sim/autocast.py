"""Autocast: CUDA's policy, for its commoner operators."""

from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from torch_conform.sim import memory
from torch_conform.sim.kernel import find_operator

KEY = "AutocastPrivateUse1"
_KEYS = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, KEY))

_LOWER_PRECISION = """
    mm bmm mv addmm addmv addr addbmm baddbmm matmul linear einsum prelu convolution
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input conv_transpose3d.input
    scaled_dot_product_attention lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
    _thnn_fused_lstm_cell _thnn_fused_gru_cell
"""
_FLOAT32 = """
    exp expm1 log log1p log2 log10 reciprocal rsqrt pow.Tensor_Scalar pow.Tensor_Tensor softplus
    softmax.int log_softmax.int logsumexp sum sum.dim_IntList prod cumsum cumprod
    layer_norm group_norm cosine_similarity cdist nll_loss nll_loss2d mse_loss l1_loss
    smooth_l1_loss huber_loss kl_div binary_cross_entropy_with_logits
"""


def register(aten: torch.library.Library, everything: torch.library.Library) -> None:
    everything.fallback(torch.library.fallthrough_kernel, KEY)
    for names, dtype in ((_LOWER_PRECISION, None), (_FLOAT32, torch.float32)):
        for name in names.split():
            aten.impl(name, partial(_cast_and_run, f"aten::{name}", dtype), KEY)


def _cast_and_run(name: str, to: torch.dtype | None, /, *args: Any, **kwargs: Any) -> Any:
    device_type = memory.device().type

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        eligible = tensor.is_floating_point() and tensor.dtype is not torch.float64
        if eligible and tensor.device.type == device_type:
            return tensor.to(to or torch.get_autocast_dtype(device_type))
        return tensor

    with torch._C._ExcludeDispatchKeyGuard(_KEYS):
        args, kwargs = tree_map_only(torch.Tensor, cast, (args, kwargs))
        return find_operator(name)(*args, **kwargs)
