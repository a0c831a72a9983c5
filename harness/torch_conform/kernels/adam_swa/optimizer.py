"""Adam with stochastic weight averaging for mixed-precision training, in one fused kernel."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import Self

from torch_conform.kernels.adam_swa.tables import DTYPES, AddressTables

MODES = ("apex_adam", "apex_adamw", "pytorch_adam")
_MOMENTS = ("exp_avg", "exp_avg_sq")


class FusedAdamSWA(torch.optim.Optimizer):
    """Steps the master weights, averages them, and casts them into the compute weights.

    The three lists are parallel. The compute weights hold the gradients; where one has none, that
    tensor is left alone and its steps are not counted. The moments and the averaged weights have
    the master weights' dtype, the state dtype.
    """

    def __init__(
        self,
        master: Iterable[Tensor],
        compute: Iterable[Tensor],
        averaged: Iterable[Tensor],
        swa_decay: float,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        bias_correction: bool = True,
        mode: str = "pytorch_adam",
    ) -> None:
        self._master, self._compute, self._averaged = list(master), list(compute), list(averaged)
        _check_weights(self._master, self._compute, self._averaged)
        if mode not in MODES:
            raise ValueError(f"the mode is {mode!r}, not one of {', '.join(MODES)}")
        if not (0 <= swa_decay <= 1 and all(0 <= beta < 1 for beta in betas)):
            raise ValueError(f"swa_decay, {swa_decay}, and betas, {betas}, must be between 0 and 1")
        if min(lr, eps, weight_decay) < 0:
            raise ValueError("lr, eps and weight_decay must not be negative")
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"bias_correction": bias_correction, "mode": mode, "swa_decay": swa_decay}
        super().__init__(self._master, defaults)
        self._located: list[int] = []
        self._known_moments: list[Tensor | None] = []

    @classmethod
    def from_adam(
        cls,
        adam: torch.optim.Adam,
        compute: Iterable[Tensor],
        averaged: Iterable[Tensor],
        swa_decay: float,
    ) -> Self:
        """Returns an optimizer that continues from an Adam or AdamW over the master weights."""
        if len(adam.param_groups) != 1:
            raise ValueError(f"the Adam has {len(adam.param_groups)} parameter groups, not one")
        group = adam.param_groups[0]
        for option in ("amsgrad", "maximize"):
            if group[option]:
                raise ValueError(f"the Adam uses {option}, which FusedAdamSWA does not have")
        settings = {name: group[name] for name in ("lr", "betas", "eps", "weight_decay")}
        mode = "apex_adamw" if group["decoupled_weight_decay"] else "pytorch_adam"
        fused = cls(group["params"], compute, averaged, swa_decay, mode=mode, **settings)
        for weights, state in adam.state.items():
            if state:
                fused.state[weights] = {
                    "step": int(state["step"]),
                    "averaged_steps": 0,
                    "exp_avg": state["exp_avg"].clone(),
                    "exp_avg_sq": state["exp_avg_sq"].clone(),
                }
        return fused

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("FusedAdamSWA has one parameter group, parallel to its other lists")
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for weights in self._compute:
            if set_to_none:
                weights.grad = None
            elif weights.grad is not None:
                weights.grad.detach_().zero_()

    def __getstate__(self) -> dict[str, Any]:
        lists = {name: vars(self)[name] for name in ("_master", "_compute", "_averaged")}
        return super().__getstate__() | lists

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restores the state, from which the tables are built again. `load_state_dict` calls it."""
        super().__setstate__(state)
        self._located = []

    def step(
        self, closure: Callable[[], Any] | None = None, grad_clip_scale: float | Tensor = 1.0
    ) -> Any:
        """Takes one step.

        Each gradient is multiplied by `grad_clip_scale`, which may stay on the device.
        """
        if isinstance(grad_clip_scale, Tensor) and grad_clip_scale.numel() != 1:
            raise ValueError(f"grad_clip_scale has {grad_clip_scale.numel()} elements, not one")
        with torch.enable_grad():
            loss = closure() if closure else None
        # `weights.data = ...` and `module.to(...)` move a tensor without telling anyone.
        located = list(map(Tensor.data_ptr, self._master + self._compute + self._averaged))
        if located != self._located or self._moments_were_replaced():
            self._build_tables()
            self._located, self._known_moments = located, self._moments()
        gradients = _gradient_addresses(self._compute)
        self._addresses[:, -1] = gradients
        factors = self._count_step(gradients)
        for tables in self._tables:
            tables.launch(self._addresses, factors, self.param_groups[0], grad_clip_scale)
        return loss

    def _moments(self) -> list[Tensor | None]:
        return [state.get(name) for name in _MOMENTS for state in self.state.values()]

    def _moments_were_replaced(self) -> bool:
        now, known = self._moments(), self._known_moments
        return len(now) != len(known) or not all(map(operator.is_, now, known))

    def _build_tables(self) -> None:
        _check_weights(self._master, self._compute, self._averaged)
        self._states = [self._state_of(index) for index in range(len(self._master))]
        addresses, members = [], defaultdict(list)
        rows = zip(self._master, self._states, self._averaged, self._compute, strict=True)
        for index, (master, state, averaged, compute) in enumerate(rows):
            tensors = (master, state["exp_avg"], state["exp_avg_sq"], averaged, compute)
            addresses.append([*map(Tensor.data_ptr, tensors), 0])
            members[master.device, compute.dtype, master.dtype].append(index)
        self._addresses = numpy.array(addresses, numpy.int64)
        self._tables = [AddressTables(own, self._master, self._compute) for own in members.values()]

    def _state_of(self, index: int) -> dict[str, Any]:
        master = self._master[index]
        state: dict[str, Any] = self.state[master]
        if not state:
            state.update(step=0, averaged_steps=0)
            state.update(exp_avg=torch.zeros_like(master), exp_avg_sq=torch.zeros_like(master))
        for name in _MOMENTS:
            state[name] = state[name].to(master.device, master.dtype).contiguous()
            _check_beside(master, state[name], f"{name} of tensor {index}")
        return state

    def _count_step(self, gradients: list[int]) -> NDArray[numpy.float64]:
        """Returns each tensor's two bias corrections, and this step's weight in its average."""
        for state, gradient in zip(self._states, gradients, strict=True):
            if gradient:
                state["step"] += 1
                state["averaged_steps"] += 1
        steps = numpy.array([state["step"] for state in self._states])
        averaged_steps = numpy.array([state["averaged_steps"] for state in self._states])
        group = self.param_groups[0]
        factors = numpy.ones((len(steps), 3))
        if group["bias_correction"]:
            factors[:, :2] -= (
                numpy.array([float(beta) for beta in group["betas"]]) ** steps[:, None]
            )
        factors[averaged_steps > 1, 2] = 1 - group["swa_decay"]
        return factors


def _gradient_addresses(compute: Sequence[Tensor]) -> list[int]:
    """Returns the address of each tensor's gradient, or 0 if it has none.

    With thousands of tensors, this loop is most of a step.
    """
    addresses: list[int] = []
    for weights in compute:
        gradient = weights.grad
        if gradient is None:
            addresses.append(0)
        elif gradient.layout is not torch.strided:
            raise ValueError(f"gradient {len(addresses)} is sparse; FusedAdamSWA needs dense ones")
        elif not gradient.is_contiguous():
            raise ValueError(f"gradient {len(addresses)} is not contiguous")
        elif gradient.dtype is not weights.dtype:
            raise TypeError(f"gradient {len(addresses)} is {gradient.dtype}, not {weights.dtype}")
        else:
            addresses.append(gradient.data_ptr())
    return addresses


def _check_weights(master: list[Tensor], compute: list[Tensor], averaged: list[Tensor]) -> None:
    if not len(master) == len(compute) == len(averaged):
        raise ValueError(
            f"the lists differ in length: {len(master)} master, {len(compute)} compute "
            f"and {len(averaged)} averaged weights"
        )
    for name, tensors in (("master", master), ("compute", compute), ("averaged", averaged)):
        for index, (first, tensor) in enumerate(zip(master, tensors, strict=True)):
            _check_beside(first, tensor, f"{name} tensor {index}")
            if name == "averaged" and tensor.dtype != first.dtype:
                raise TypeError(f"averaged tensor {index} is {tensor.dtype}, not {first.dtype}")


def _check_beside(master: Tensor, tensor: Tensor, name: str) -> None:
    if tensor.dtype not in DTYPES:
        raise TypeError(f"{name} is {tensor.dtype}, not a float of 16, 32 or 64 bits")
    if tensor.shape != master.shape:
        raise ValueError(f"{name} has the shape {list(tensor.shape)}, not {list(master.shape)}")
    if tensor.device != master.device:
        raise ValueError(f"{name} is on {tensor.device}, not on {master.device}")
    if not tensor.is_contiguous():
        raise ValueError(f"{name} is not contiguous")
