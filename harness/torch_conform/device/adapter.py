"""The contract between the harness and one kind of device."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch

from torch_conform.device.settings import Setting


class NarrowAccumulator(NamedTuple):
    """A matrix unit's sum, which keeps fewer bits than float32 does."""

    fraction_bits: int
    terms: int  # after so many it is added to a float32 sum, except under `use_fast_accum`
    reason: str


def backend_name(backend: Any) -> str:
    """The name of a `torch.compile` back end, which may be a function or another callable."""
    if isinstance(backend, str):
        return backend
    return str(getattr(backend, "__name__", type(backend).__name__))


class Adapter:
    """Everything that is particular to a device. Override only what differs.

    The defaults go through the device's module (`torch.<device_type>`), and cope with its absence.
    They never use `torch.accelerator`, which names the wrong device on several real back ends.
    """

    #: What `torch.device()` calls it. Left empty, it is the adapter's name.
    device_type: str = ""
    #: Modules that register the device with torch. Importing them must not initialise it.
    imports: Sequence[str] = ()
    #: Variables to set, unless the user has, before those imports.
    environment: Mapping[str, str] = {}
    #: What a reproducer runs after those imports, in place of `start`.
    script_lines: Sequence[str] = ()
    #: Variables that change results, and so belong in the device's identity.
    recorded_variables: Sequence[str] = ()
    #: Variables that the back end sets for itself on first use, which is no test's fault.
    #: `*` matches anything. Those that its own Python code sets need not be listed.
    volatile_variables: Sequence[str] = ()
    #: Variables that hide cards from a process. The first that is set is the one in force.
    visibility_variables: Sequence[str] = ()
    #: Capabilities that the device must have: one that fails its probe is a failure.
    declares: Sequence[str] = ()
    #: Capabilities that it does not have, with the reason. They are not probed.
    lacks: Mapping[str, str] = {}
    #: More capabilities, or other probes for ours. A probe raises if the device lacks it.
    probes: Mapping[str, Callable[[torch.device], object]] = {}
    #: The `torch.distributed` back end.
    collective_backend: str | None = None
    #: The `torch.compile` back end: a registered name, or a function. `--compile-backend` wins.
    compile_backend: Any = "aot_eager"
    #: False if a process that has only imported the back end must not be forked.
    fork_safe: bool = True
    #: False if no failed operation can spoil later ones, which saves a check after each test.
    can_be_poisoned: bool = True
    #: True if a non-blocking copy from ordinary host memory has read its source when it returns.
    #: The operator suite then queues its uploads, which matters where workers take turns on a card.
    can_queue_uploads: bool = False
    #: Variables under which a result would not be the device's, each with the reason.
    refused_variables: Mapping[str, str] = {}
    #: False if the back end never runs an operator on the CPU, so that nothing need watch for it.
    can_fall_back: bool = True
    #: Matches what it warns or prints when it does. A group `operator` may give a bare name.
    fallback_warning: str | None = None
    #: False if torch's profiler must not watch it for fallbacks, which leaves only its messages.
    can_be_profiled: bool = True
    #: True if its kernels are the host's, so that results depend on the CPU's instruction set.
    computes_on_host: bool = False
    #: Matches an error that means "no such operator or dtype", beside torch's own wordings.
    unsupported_error: str | None = None
    #: Wider bounds for the operator suite, as {"erf": (4, "why")} or {"erf:float32": ...}.
    looser_bounds: Mapping[str, tuple[float, str]] = {}

    def __init__(self, name: str) -> None:
        self.name = name
        self.device_type = self.device_type or name

    @property
    def module(self) -> Any:
        return getattr(torch, self.device_type, None)

    @property
    def random_module(self) -> Any:
        """Returns the module that has `get_rng_state` and `set_rng_state`."""
        return self.module

    def _ask(self, function: str, *args: object, default: Any = None) -> Any:
        call = getattr(self.module, function, None)
        return default if call is None else call(*args)

    def unavailable(self) -> str | None:
        """Why the device cannot be used here, or None if it can."""
        if self._ask("is_available", default=True):
            return None
        return f"torch.{self.device_type}.is_available() is False in torch {torch.__version__}"

    def start(self) -> None:
        """Runs once in each process, before the device is first used."""

    def is_started(self) -> bool:
        """Whether this process has initialised the driver, and so must not be forked."""
        return bool(self._ask("is_initialized", default=False))

    def count(self) -> int:
        return int(self._ask("device_count", default=1))

    def pin(self, card: int) -> dict[str, str]:
        """Returns the environment variables with which a process sees only this card.

        Commas join the values for several cards. If there are no such variables, the process sees
        all cards and `select` chooses among them.
        """
        already_set = filter(None, map(os.environ.get, self.visibility_variables))
        visible = next(already_set, None)
        name = visible.split(",")[card].strip() if visible else str(card)
        return dict.fromkeys(self.visibility_variables[:1], name)

    def card_id(self, device: torch.device) -> str | None:
        """Returns an id that does not depend on how cards are numbered. It verifies `pin`."""
        uuid = getattr(self.properties(device), "uuid", None)
        return None if uuid is None else str(uuid)

    def device(self, card: int) -> torch.device:
        return torch.device(self.device_type, card)

    def select(self, device: torch.device) -> None:
        """Makes this card the current one."""
        self._ask("set_device", device.index)

    def synchronize(self) -> None:
        """Waits for the current card, and raises any error that it has held back."""
        self._ask("synchronize")

    def seed(self, seed: int) -> None:
        self._ask("manual_seed_all", seed)

    def properties(self, device: torch.device) -> Any:
        return self._ask("get_device_properties", device.index)

    def identity(self, device: torch.device) -> dict[str, Any]:
        """Returns the fields that identify the card, at least `chip` and `driver`.

        Runs can be resumed or merged only if every field is equal.
        """
        return {"chip": getattr(self.properties(device), "name", self.device_type), "driver": None}

    def memory(self, device: torch.device) -> int | None:
        """The card's memory in bytes, or None if it uses the host's."""
        return getattr(self.properties(device), "total_memory", None)

    def compute_units(self, device: torch.device) -> int | None:
        """How many Triton programs are sure to be resident together, if that is known."""
        return getattr(self.properties(device), "multi_processor_count", None)

    def summarize_error(self, message: str) -> str:
        """The message with its cause on the first line, which reports and signatures go by."""
        return message

    def precision_flags(self) -> list[Setting]:
        """Flags, beside cuBLAS's and cuDNN's, that reduce float32's precision when True."""
        return []

    def float8_accumulator(self) -> NarrowAccumulator | None:
        """What the current card adds float8 products up in, if that is narrower than float32."""
        return None

    def new_graph(self) -> Any:
        """An empty graph with `replay()` and `pool()`, as `torch.cuda.CUDAGraph()` is."""
        return getattr(self.module, f"{self.device_type.upper()}Graph")()

    def capturing(self, graph: Any, pool: Any = None) -> AbstractContextManager[object]:
        """The calls in this block become the graph's."""
        return self.module.graph(graph, pool=pool)  # type: ignore[no-any-return]

    def determinism_flags(self) -> list[Setting]:
        """Flags, beside cuDNN's, that make the device's library deterministic when True."""
        return []

    def shared_card_environment(self, rank: int) -> dict[str, str] | None:
        """The environment in which this rank can share a card with others; None if it cannot."""
        return {} if "gloo" in (self.collective_backend or "") else None
