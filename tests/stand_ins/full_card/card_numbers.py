"""Two cards. torch's C++ sees one, so a storage's card is kept beside it and shown to Python."""

from contextlib import contextmanager

import torch
from card_defects import broken

from torch_conform.sim import memory
from torch_conform.sim.card import CARD

GENERATORS = [torch.Generator(), torch.Generator()]
_device_storage, _to = memory._device_storage, torch.Tensor.to
_storage_device, _tensor_device = torch.UntypedStorage.device, torch.Tensor.device
_working_on = []


@contextmanager
def working_on(card):
    _working_on.append(card)
    CARD.generator = GENERATORS[0 if broken("the cards share a generator") else card]
    try:
        yield
    finally:
        _working_on.pop()


def device_storage(host):
    storage = _device_storage(host)
    vars(storage)["card"] = _working_on[-1] if _working_on else torch.card.current_device()
    return storage


def storage_device(storage):
    card = vars(storage).get("card")
    return _storage_device.__get__(storage) if card is None else torch.device("card", card)


def tensor_device(tensor):
    device = _tensor_device.__get__(tensor)
    return tensor.untyped_storage().device if device.type == "card" else device


class BetweenCards(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, device):
        context.source = tensor.device
        if broken("a copy between cards does not wait"):
            return _to(memory.on_host(tensor).clone(), device)
        return _to(tensor.cpu(), device)

    @staticmethod
    def backward(context, gradient):
        return gradient.to(context.source), None


def to(tensor, *args, **options):
    here, there = tensor.device, next(iter(args), None)
    if isinstance(there, torch.device) and here.type == there.type == "card" and here != there:
        return BetweenCards.apply(tensor, there)
    return _to(tensor, *args, **options)


def install():
    memory._device_storage = device_storage
    torch.UntypedStorage.device = property(storage_device)
    torch.Tensor.device = property(tensor_device)
    torch.Tensor.to = to
