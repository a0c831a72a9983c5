"""Trains a model on the device, and holds every step to float64 on the CPU."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torch_conform.calls.tensors import widened
from torch_conform.device.target import current_target
from torch_conform.errors import InconclusiveError
from torch_conform.ops.rounding import Arithmetic
from torch_conform.oracle.compare import difference
from torch_conform.oracle.probing import Estimate
from torch_conform.replay.check import check_operators
from torch_conform.replay.kernels import snapshot
from torch_conform.results import facts
from torch_conform.workloads.graph_capture import Compiler
from torch_conform.workloads.models import Batch, Model

#: On the CPU, under labels such as 'the gradient of head.bias'.
Values = dict[str, Tensor]
Disturbance = AbstractContextManager[object]


@dataclass(frozen=True)
class Mode:
    """A way to train that should change nothing but rounding."""

    autocast: torch.dtype | None = None
    micro_batches: int = 1
    reentrant_checkpoint: bool | None = None  # None for no checkpoint
    channels_last: bool = False
    compiler: str | None = None  # a back end of torch.compile


@dataclass(frozen=True)
class Step:
    batch: Batch
    before: Values  # the model's state_dict
    seen: Values  # outputs, losses, gradients and buffers
    weights: Values  # after the optimizer's step


class Training:
    def __init__(self, model: type[Model], **mode: Any) -> None:
        self._initial, self._mode = model(), Mode(**mode)
        self._device = current_target().device
        self._batches: list[Batch] = []

    def check_each_step(self, count: int = 3) -> None:
        """Each is judged from the device's own state, so that the bounds do not grow."""
        __tracebackhide__ = True
        steps, _ = self._train(count)
        precision = self._mode.autocast or torch.float32
        for number, step in enumerate(steps, 1):
            self._compare(f"step {number}", step.seen, partial(self._passes, step), precision)
            self._compare(f"step {number}", step.weights, partial(self._updates, steps[:number]))

    def check_whole_run(self, count: int) -> None:
        """Against a run that never sees the device's values, and then in evaluation mode."""
        __tracebackhide__ = True
        steps, model = self._train(count)
        last = steps[-1].seen | steps[-1].weights | _evaluate(model, self._placed(steps[0].batch))
        self._compare(f"after {count} steps", last, self._whole_run)

    def check_each_operator(self, count: int = 1) -> None:
        """Under autocast, a call's own bound is far tighter than a whole step's."""
        __tracebackhide__ = True
        self._draw(count)
        try:
            self._replay()
        except InconclusiveError:
            pytest.skip("the device's calls pass no dispatcher, so none can be checked by itself")

    def _draw(self, count: int) -> None:
        self._batches = [self._initial.batch() for _ in range(count)]

    def _train(self, count: int) -> tuple[list[Step], Model]:
        self._draw(count)
        model = self._on_device()
        optimizer, steps = model.optimizer(), []
        with self._compiled(model) as forward:
            for batch in self._batches:
                before = _fetched(model.state_dict())
                seen = _passes(model, forward, self._placed(batch), self._mode)
                self._check_kinds(seen)
                seen = _fetched(seen)
                optimizer.step()
                steps.append(Step(batch, before, seen, _fetched(_weights(model))))
        return steps, model

    def _replay(self, *, evaluate: bool = False) -> str:
        """Trains again, with every operator call checked. Returns what that covered."""
        __tracebackhide__ = True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "check_operators")
            with check_operators(self._device) as tally:
                model = self._on_device()
                optimizer = model.optimizer()
                for batch in self._batches:
                    _passes(model, model, self._placed(batch), self._mode)
                    optimizer.step()
                if evaluate:
                    _evaluate(model, self._placed(self._batches[0]))
        for gap in tally.unchecked:
            facts.label("{} was not checked by itself: {}".format(*gap))
        return str(tally)

    def _on_device(self) -> Model:
        model = copy.deepcopy(self._initial).to(self._device)
        layout: Any = {"memory_format": torch.channels_last}
        return model.to(**layout) if self._mode.channels_last else model

    def _placed(self, batch: Batch) -> Batch:
        placed = [tensor.to(self._device) for tensor in batch]
        if self._mode.channels_last:
            placed[0] = placed[0].contiguous(memory_format=torch.channels_last)
        return tuple(placed)

    @contextmanager
    def _compiled(self, model: Model) -> Iterator[Callable[..., Tensor]]:
        if (backend := self._mode.compiler) is None:
            yield model
            return
        compiler = Compiler(backend, fullgraph=model.is_one_graph)
        yield compiler(model)
        assert compiler.graph_count, "nothing was compiled"

    def _check_kinds(self, seen: Values) -> None:
        __tracebackhide__ = True
        for label, value in seen.items():
            assert value is not None, f"{label} is missing"
            assert value.device.type == self._device.type, f"{label} is on {value.device}"
            if value.is_floating_point():
                wanted = (label == "the output" and self._mode.autocast) or torch.float32
                assert value.dtype is wanted, f"{label} is {value.dtype}, expected {wanted}"

    def _in_float64(self) -> Model:
        return copy.deepcopy(self._initial).double()

    def _passes(self, step: Step, noise: Disturbance) -> Values:
        model, batch = self._in_float64(), [widened(tensor).clone() for tensor in step.batch]
        model.load_state_dict(step.before)
        with noise:
            for tensor in (*model.parameters(), *batch) if self._mode.autocast else ():
                if tensor.is_floating_point():
                    tensor.detach().mul_(1)  # autocast's cast: under noise, this is one rounding
            return _passes(model, model, tuple(batch), replace(self._mode, autocast=None))

    def _updates(self, steps: list[Step], noise: Disturbance) -> Values:
        """The weights that the device's own gradients lead to."""
        model = self._in_float64()
        optimizer = model.optimizer()
        for step in steps:
            for name, parameter in model.named_parameters():
                parameter.grad = widened(step.seen[f"the gradient of {name}"])
            with noise:
                optimizer.step()
        return _weights(model)

    def _whole_run(self, noise: Disturbance) -> Values:
        model, batches = self._in_float64(), [tuple(map(widened, b)) for b in self._batches]
        optimizer = model.optimizer()
        with noise:
            for batch in batches:
                seen = _passes(model, model, batch, self._mode)
                optimizer.step()
            seen = {label: value.clone() for label, value in seen.items()}
            return seen | _weights(model) | _evaluate(model, batches[0])

    def _compare(
        self,
        when: str,
        actual: Values,
        compute: Callable[[Disturbance], Values],
        precision: torch.dtype = torch.float32,
    ) -> None:
        __tracebackhide__ = True

        def wanted(noise: Disturbance) -> Values:
            values = compute(noise)
            return {label: values[label].detach() for label in actual}

        estimate = Estimate(wanted, Arithmetic(precision))
        for label, value in _fetched(actual).items():
            if problem := difference(value, estimate.reference(label, value, value.dtype), label):
                symptom = f"{when}, {problem}".partition("\n")[0]
                raise AssertionError(self._diagnosis(symptom, "in evaluation" in label))

    def _diagnosis(self, symptom: str, evaluate: bool) -> str:
        try:
            coverage = self._replay(evaluate=evaluate)
        except AssertionError as wrong:
            return f"{wrong}\nin training it shows at {symptom}"
        except Exception as error:
            return f"{symptom}\nits operators could not be checked one at a time: {error}"
        suspect = "a race, or a call that depends on earlier ones"
        if self._mode.compiler:
            suspect = f"the compiler, {self._mode.compiler}"
        return f"{symptom}\none at a time no operator is wrong, so suspect {suspect}\n{coverage}"


def _passes(model: Model, forward: Callable[..., Tensor], batch: Batch, mode: Mode) -> Values:
    """Forward and backward, once for each micro-batch."""
    model.zero_grad()
    outputs, losses, device = [], [], batch[0].device
    if mode.reentrant_checkpoint is not None:
        forward = partial(_checkpointed, forward, mode.reentrant_checkpoint)
    rows = len(batch[0]) // mode.micro_batches
    for start in range(0, len(batch[0]), rows):
        # Not `chunk`: a back end whose only fault is there should still get to train.
        *inputs, targets = (x[start : start + rows] for x in batch)
        with torch.autocast(device.type, mode.autocast) if mode.autocast else nullcontext():
            output = forward(*inputs)
            loss = F.cross_entropy(output.flatten(0, -2), targets.flatten()) / mode.micro_batches
        loss.backward()
        outputs.append(output.detach())
        losses.append(loss.detach())
    seen: dict[str, Any] = {"the output": torch.cat(outputs), "the loss": torch.stack(losses)}
    seen |= {f"the buffer {name}": buffer for name, buffer in model.named_buffers()}
    # In the order in which they were computed, so that the first wrong one is nearest its cause.
    seen |= {f"the gradient of {n}": p.grad for n, p in [*model.named_parameters()][::-1]}
    return seen


def _checkpointed(forward: Callable[..., Tensor], reentrant: bool, *inputs: Tensor) -> Any:
    # The reentrant form is differentiated only if one of its arguments is.
    anchor = inputs[0].new_zeros((), dtype=torch.float32).requires_grad_()
    return checkpoint(lambda _, *x: forward(*x), anchor, *inputs, use_reentrant=reentrant)


def _evaluate(model: Model, batch: Batch) -> Values:
    with torch.no_grad():
        return {"the output in evaluation": model.eval()(*batch[:-1])}


def _weights(model: Model) -> Values:
    return {f"the weight {name}": weight for name, weight in model.named_parameters()}


def _fetched(values: Values) -> Values:
    return {label: snapshot(value.detach()) for label, value in values.items()}
