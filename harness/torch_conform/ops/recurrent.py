"""The references for the fused recurrent kernels of cuDNN, MIOpen, oneDNN and CUDA."""

from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import UncheckableError
from torch_conform.calls.schema import Arguments
from torch_conform.ops.gradients import Results, gradients_of
from torch_conform.ops.spec import define

# By the libraries' number for each.
_NETWORKS: list[Any] = [torch.rnn_relu, torch.rnn_tanh, torch.lstm, torch.gru]
_GATES = [1, 1, 4, 3]
_LSTM = 2


def network(**a: Any) -> Results:
    if a["dropout"] and a["train"] and a["num_layers"] > 1:
        raise UncheckableError("its dropout is random")
    state = (a["hx"], a["cx"]) if a["mode"] == _LSTM else a["hx"]
    has_biases = a["weight_stride0"] >= 4
    options = _weights(a), has_biases, a["num_layers"], 0.0, False, a["bidirectional"]
    run = _NETWORKS[a["mode"]]
    if a["batch_sizes"]:
        return list(run(a["input"], torch.tensor(a["batch_sizes"]), state, *options))
    return list(run(a["input"], state, *options, a["batch_first"]))


def _weights(a: Arguments) -> list[Tensor]:
    """Under autocast each arrives as one column."""
    rows = _GATES[a["mode"]] * a["hidden_size"]
    biases = [(rows,)] * 2 if a["weight_stride0"] >= 4 else []
    shapes = [(rows, -1), (rows, -1), *biases, (-1, a["hidden_size"])][: a["weight_stride0"]]
    return [weight.reshape(shape) for weight, shape in zip(a["weight"], cycle(shapes))]


def network_backward(**a: Any) -> Results:
    incoming = a["grad_output"], a["grad_hy"], a["grad_cy"]
    return gradients_of(network, a, ["input", "hx", "cx", "weight"], incoming)


def layer(**a: Any) -> Results:
    """One direction of one layer of an LSTM. Time is the first dimension."""
    x = a["input"].flip(0) if a["reverse"] else a["input"]
    weights = [a[f"weight{index}"] for index in range(4 if a["has_biases"] else 2)]
    state = [a[name].reshape(1, x.shape[1], -1) for name in ("hx_", "cx_")]
    output, hidden, cell = torch.lstm(x, state, weights, a["has_biases"], 1, 0, False, False, False)
    return [output.flip(0) if a["reverse"] else output, hidden[0], cell[0]]


def layer_backward(**a: Any) -> Results:
    weights = {f"weight{i}": a[f"weight{i + 1}"] for i in range(4)}
    if not a["has_biases"]:
        weights |= {"weight2": None, "weight3": None}
    forward = a | weights | {"cx_": a["cx_tmp"]}
    incoming = a["grad_output"], a["grad_hy"], a["grad_cy"]
    return gradients_of(layer, forward, ["input", *weights, "hx_", "cx_"], incoming)


def _gates(a: Arguments, side: str) -> Any:
    gates, bias = a[f"{side}_gates"], a[f"{side}_bias"]
    return gates if bias is None else gates + bias


def lstm_cell(**a: Any) -> Results:
    admit, forget, candidate, emit = (_gates(a, "input") + _gates(a, "hidden")).chunk(4, 1)
    cell = forget.sigmoid() * a["cx"] + admit.sigmoid() * candidate.tanh()
    return [emit.sigmoid() * cell.tanh(), cell]


def lstm_cell_backward(**a: Any) -> Results:
    wanted = ["input_gates", "cx", "input_bias"]
    return gradients_of(lstm_cell, a, wanted, [a["grad_hy"], a["grad_cy"]])


def gru_cell(**a: Any) -> Results:
    input_reset, input_update, input_new = _gates(a, "input").chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _gates(a, "hidden").chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return [new + (input_update + hidden_update).sigmoid() * (a["hx"] - new)]


def gru_cell_backward(**a: Any) -> Results:
    wanted = ["input_gates", "hidden_gates", "hx", "input_bias", "hidden_bias"]
    return gradients_of(gru_cell, a, wanted, [a["grad_hy"]])


define("_cudnn_rnn miopen_rnn", reference=network, public_results=3, precision_flag="rnn")
define("_cudnn_rnn_backward miopen_rnn_backward", reference=network_backward, precision_flag="rnn")
define("mkldnn_rnn_layer", reference=layer, public_results=3, precision_flag="rnn")
define("mkldnn_rnn_layer_backward", reference=layer_backward, precision_flag="rnn")
define("_cudnn_init_dropout_state _cudnn_rnn_flatten_weight", has_values=False)
define("_thnn_fused_lstm_cell", reference=lstm_cell, public_results=2, saves_inputs=True)
define("_thnn_fused_gru_cell", reference=gru_cell, public_results=1, saves_inputs=True)
define("_thnn_fused_lstm_cell_backward_impl", reference=lstm_cell_backward, needs_inputs=True)
define("_thnn_fused_gru_cell_backward", reference=gru_cell_backward, needs_inputs=True)
