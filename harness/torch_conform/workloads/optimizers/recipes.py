"""The optimizers of `torch.optim`, each with settings that exercise it, in each of its forms."""

import inspect
import unittest
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import optim
from typing_extensions import Self


class _NoMuon:
    """Keeps Muon's tests, as skips, before torch 2.9."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise unittest.SkipTest(f"torch {torch.__version__} has no torch.optim.Muon")


_MUON = getattr(optim, "Muon", _NoMuon)

#: The arguments that choose an implementation.
FORMS: dict[str, dict[str, bool]] = {
    "single": {},
    "foreach": {"foreach": True},
    "fused": {"fused": True},
    "capturable": {"capturable": True},
    "capturable_foreach": {"capturable": True, "foreach": True},
}
# Listed, not looked up, so that a new torch does not change the test ids.
_FUSED = (optim.SGD, optim.Adam, optim.AdamW, optim.Adagrad)
_NOT_CAPTURABLE = (optim.SGD, optim.Adagrad, optim.Adafactor, _MUON)


@dataclass(frozen=True)
class OptimizerRecipe:
    title: str
    kind: Any
    options: Mapping[str, Any] = field(default_factory=dict)
    form: str = "single"

    @property
    def name(self) -> str:
        return f"{self.title}-{self.form}"

    @property
    def is_elementwise(self) -> bool:
        return self.kind not in (optim.Adafactor, _MUON)

    def precision(self, dtype: torch.dtype) -> torch.dtype:
        """Returns the dtype in which a step is computed. Muon orthogonalises in bfloat16."""
        return torch.bfloat16 if self.kind is _MUON else dtype

    def build(self, groups: list[dict[str, Any]]) -> optim.Optimizer:
        has_foreach = "foreach" in inspect.signature(self.kind).parameters
        form = ({"foreach": False} if has_foreach else {}) | FORMS[self.form]
        optimizer: optim.Optimizer = self.kind(groups, **self.options, **form)
        return optimizer

    def forms(self) -> Iterator[Self]:
        has = {
            "foreach": self.kind is not _MUON,
            "fused": self.kind in _FUSED,
            "capturable": self.kind not in _NOT_CAPTURABLE,
        }
        for form, flags in FORMS.items():
            if all(has[flag] for flag in flags):
                yield replace(self, form=form)


def _in_every_form(*rows: tuple[str, Any, dict[str, Any]]) -> list[OptimizerRecipe]:
    return [recipe for row in rows for recipe in OptimizerRecipe(*row).forms()]


# Steps are large enough to show in bfloat16, and each option is large enough to change them.
_DECAY = {"lr": 0.125, "weight_decay": 0.1}
_ADAM = {**_DECAY, "betas": (0.6, 0.7), "eps": 0.1}

#: One recipe for each optimizer, with all its state in use.
_MAIN = _in_every_form(
    ("sgd", optim.SGD, {**_DECAY, "momentum": 0.9, "dampening": 0.3}),
    ("adam", optim.Adam, {**_ADAM, "amsgrad": True}),
    ("adamw", optim.AdamW, _ADAM),
    ("adagrad", optim.Adagrad, {**_DECAY, "lr_decay": 0.1, "initial_accumulator_value": 0.3}),
    ("adadelta", optim.Adadelta, {**_DECAY, "lr": 0.9, "eps": 0.01}),
    ("adafactor", optim.Adafactor, {**_DECAY, "lr": 0.3, "eps": (1e-3, 1e-3)}),
    ("adamax", optim.Adamax, _ADAM),
    ("asgd", optim.ASGD, {**_DECAY, "lambd": 0.3, "t0": 0}),
    # Each further iteration multiplies the bound, until it says nothing.
    ("muon", _MUON, {**_DECAY, "lr": 0.5, "momentum": 0.3, "ns_steps": 1}),
    ("nadam", optim.NAdam, _ADAM),
    ("radam", optim.RAdam, {**_ADAM, "betas": (0.6, 0.9)}),
    ("rmsprop", optim.RMSprop, {**_DECAY, "alpha": 0.9, "momentum": 0.5, "centered": True}),
    ("rprop", optim.Rprop, {"lr": 0.1, "step_sizes": (0.04, 0.15)}),
)
OPTIMIZERS = [recipe for recipe in _MAIN if "capturable" not in recipe.form]
ELEMENTWISE = [recipe for recipe in OPTIMIZERS if recipe.is_elementwise]
FUSED = [recipe for recipe in OPTIMIZERS if recipe.form == "fused"]

#: The other branches of each optimizer, and the forms that CUDA graphs and their like need.
VARIANTS = [recipe for recipe in _MAIN if "capturable" in recipe.form] + [
    recipe
    for recipe in _in_every_form(
        ("sgd_defaults", optim.SGD, {"lr": 0.1}),
        ("sgd_nesterov", optim.SGD, {**_DECAY, "momentum": 0.7, "nesterov": True}),
        ("sgd_maximize", optim.SGD, {**_DECAY, "momentum": 0.7, "maximize": True}),
        ("adam_defaults", optim.Adam, {"lr": 0.1}),
        ("adam_maximize", optim.Adam, {**_ADAM, "maximize": True}),
        ("adamw_defaults", optim.AdamW, {"lr": 0.1}),
        ("adamw_amsgrad", optim.AdamW, {**_ADAM, "amsgrad": True, "maximize": True}),
        ("adagrad_defaults", optim.Adagrad, {"lr": 0.3}),
        ("adagrad_maximize", optim.Adagrad, {**_DECAY, "eps": 0.3, "maximize": True}),
        ("adadelta_maximize", optim.Adadelta, {"rho": 0.5, "eps": 0.01, "maximize": True}),
        ("adamax_maximize", optim.Adamax, {"lr": 0.1, "maximize": True}),
        ("asgd_maximize", optim.ASGD, {"lr": 0.1, "maximize": True}),
        ("nadam_decoupled", optim.NAdam, {**_DECAY, "decoupled_weight_decay": True}),
        ("radam_decoupled", optim.RAdam, {**_DECAY, "decoupled_weight_decay": True}),
        ("rmsprop_maximize", optim.RMSprop, {"lr": 0.02, "maximize": True}),
        ("rprop_maximize", optim.Rprop, {"lr": 0.1, "etas": (0.7, 1.1), "maximize": True}),
    )
    if "capturable" not in recipe.form
]
