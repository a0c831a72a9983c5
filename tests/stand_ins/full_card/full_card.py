"""The simulated device with what it lacks: streams, an allocator, generators and a second card.

They are imitated in Python, so that the runtime suite's tests of them can pass and fail in CI.
"""

import card_memory
import card_numbers
import card_streams
import torch
from card_defects import broken
from card_memory import ALLOCATOR, TOTAL, is_pinned
from card_numbers import GENERATORS, working_on
from card_streams import current_stream
from torch.utils._pytree import tree_leaves

from torch_conform import Adapter
from torch_conform.device.capabilities import RUNTIME
from torch_conform.sim import autocast, backend, memory
from torch_conform.sim.kernel import Kernel


class FullCard(Adapter):
    device_type = "card"
    environment = {"TORCH_CONFORM_SIM_CARDS": "2"}
    declares = [name for name in RUNTIME if name != "storage_resize"]


class Module(backend.SimModule):
    Stream, Event = card_streams.Stream, card_streams.Event
    stream, current_stream = staticmethod(card_streams.stream), staticmethod(current_stream)
    reset_peak_memory_stats, empty_cache = ALLOCATOR.reset_peak, ALLOCATOR.empty_cache

    def synchronize(self, device=None):
        one = broken("synchronize waits for one stream")
        return current_stream().synchronize() if one else card_streams.synchronize()

    def memory_allocated(self):
        return ALLOCATOR.allocated

    def max_memory_allocated(self):
        return ALLOCATOR.peak

    def memory_reserved(self):
        return ALLOCATOR.reserved

    def mem_get_info(self):
        return TOTAL - ALLOCATOR.allocated, TOTAL

    def manual_seed(self, seed):
        for generator in GENERATORS:
            generator.manual_seed(seed)

    def get_rng_state(self, device=None):
        return GENERATORS[self.current_device()].get_state()

    def set_rng_state(self, new_state, device=None):
        if not broken("set_rng_state does nothing"):
            GENERATORS[self.current_device()].set_state(new_state)


class Generator(torch.Generator):
    device = property(lambda self: torch.device("card", 0))

    def __new__(cls, device):
        return super().__new__(cls)

    def set_state(self, state):
        return self if broken("set_state does nothing") else super().set_state(state)


def card_of(kernel, given):
    cards = {x.device.index for x in tree_leaves(given) if torch.is_tensor(x) and not x.is_cpu}
    if len(cards) > 1 and kernel.name != "copy":
        raise RuntimeError("Expected all tensors to be on the same device")
    if broken("results land on the current card") and kernel.name == "add":
        return torch.card.current_device()
    named = getattr(given.get("device"), "index", None)
    return next(iter(cards), torch.card.current_device()) if named is None else named


def is_queued(kernel, given):
    if kernel.name != "copy":
        return kernel.qualified_name == "aten::mm.out"
    early = given.get("non_blocking") or broken("a pinned copy returns early")
    ends = given["self"], given["src"]
    return all(torch.is_tensor(x) and (not x.is_cpu or (early and is_pinned(x))) for x in ends)


def call(kernel, /, *args, **kwargs):
    given = dict(zip(kernel.signature.names, args, strict=False), **kwargs)
    if is_queued(kernel, given):
        on_host = {name: alias(value) for name, value in given.items()}
        current_stream().put(lambda: kernel.run(on_host))
        return given.get("out", given["self"])
    wrong_stream = broken("cpu() waits for the default stream")
    (card_streams.DEFAULT if wrong_stream else current_stream()).synchronize()
    with working_on(card_of(kernel, given)):
        return spoilt(kernel, given)


def alias(value):
    if not torch.is_tensor(value):
        return value
    return value.detach() if value.is_cpu else memory.on_host(value)


def spoilt(kernel, given):
    if broken("index_add adds in any order") and kernel.name == "index_add":
        order = torch.randperm(len(given["index"]))
        given |= {name: given[name][order] for name in ("index", "source")}
    if broken("a pinned copy returns early") and kernel.name == "_to_copy":
        source = given["self"]
        if source.is_cpu and is_pinned(source):
            return torch.empty_like(source, device="card").copy_(source)
    result = _call(kernel, **given)
    if broken("resize_ drops the old values") and kernel.name == "resize":
        memory.on_host(result).zero_()
    if broken("storages are loaded as zeros") and kernel.name == "copy":
        memory.on_host(result).zero_()
    if broken("results are kept for ever"):
        _kept.append(result)
    if broken("staging buffers are kept for ever") and kernel.name == "_to_copy":
        _kept.append(torch.ones(2**18 + 2**16))
    return result


def to_host(kernel, name, value, originals):
    as_it_is = name == "generator" or (
        broken("operands may be on the host") and getattr(value, "is_cpu", False)
    )
    return value if as_it_is else _to_host(kernel, name, value, originals)


def allocate(how, *args, device, **options):
    with working_on(torch.card.current_device() if device.index is None else device.index):
        return card_memory.allocate(how, *args, **options)


def cast_and_run(name, dtype, /, *args, **kwargs):
    dtype = torch.float32 if broken("autocast is deaf") else dtype
    return _cast_and_run(name, dtype, *args, **kwargs)


_kept = []
_call, _to_host, _cast_and_run = Kernel.__call__, Kernel._to_host, autocast._cast_and_run
card_memory.install()
card_numbers.install()
Kernel.__call__, Kernel._to_host, autocast._cast_and_run = call, to_host, cast_and_run
backend._allocate = allocate
backend.register("card", module := Module("card"))
torch.Generator, torch.Stream = Generator, card_streams.Stream
vars(torch.accelerator).update(
    synchronize=card_streams.synchronize,
    current_stream=current_stream,
    set_stream=card_streams.set_stream,
    memory_allocated=module.memory_allocated,
    current_device_index=module.current_device,
    device_index=module.device,
    device_count=lambda: module.device_count() + broken("the accelerator miscounts"),
)
