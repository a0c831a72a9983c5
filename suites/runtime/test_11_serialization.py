"""Tensors and modules survive `deepcopy`, pickle and `torch.save`, also across devices."""

import copy
import io
import pickle

import torch
from torch import nn

from torch_conform import LAYOUTS, assert_equal, case, parametrize, requires, run_tests
from torch_conform.workloads.fillers import EACH_DTYPE, any_bits, counting

saves = requires("serialization")


def reloaded(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


def unpickled(value):
    return pickle.loads(pickle.dumps(value))


def model():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))


def device_types(module):
    return {tensor.device.type for tensor in (*module.parameters(), *module.buffers())}


# On every device, plain pickle parts views from their base, and cannot load float8.
WHOLE_COPIERS = [copy.deepcopy, case(reloaded, saves)]
COPIERS = [*WHOLE_COPIERS, case(unpickled, saves)]


@parametrize(copier=WHOLE_COPIERS, dtype=EACH_DTYPE)
def test_a_copy_has_the_values_and_the_device(device, copier, dtype):
    sent = any_bits(2, 3, 4, dtype=dtype)
    for layout in LAYOUTS:
        copied = copier(layout.place(sent, device))
        assert copied.device.type == device.type
        assert_equal(copied, sent, layout.value, exact=True)


@parametrize(copier=COPIERS)
def test_a_copy_is_taken_after_pending_work_and_shares_nothing(device, copier):
    x = counting(5000).to(device).mul_(2)
    copied = copier(x)
    assert copied.device.type == device.type
    x.add_(1)
    copied.neg_()
    assert_equal([x, copied], [counting(5000) * 2 + 1, counting(5000) * -2], exact=True)


@parametrize(copier=COPIERS)
def test_a_parameter_stays_one(device, copier):
    copied = copier(nn.Parameter(counting(3).to(device)))
    assert isinstance(copied, nn.Parameter)
    (copied * copied).sum().backward()
    assert_equal(copied.grad, counting(3) * 2, exact=True)


@requires("storage")
@parametrize(copier=WHOLE_COPIERS)
def test_views_that_are_copied_together_still_share(device, copier):
    base = counting(2, 3).to(device)
    base, column = copier([base, base[:, 1]])
    column.zero_()
    assert_equal(base, [[1, 0, 3], [4, 0, 6]], exact=True)


@saves
def test_a_checkpoint_of_the_device_loads_on_the_cpu(device):
    loaded = reloaded({"x": counting(3, 4).to(device).t()}, map_location="cpu")["x"]
    assert loaded.device.type == "cpu"
    assert_equal(loaded, counting(3, 4).t(), exact=True)


@saves
def test_a_checkpoint_of_the_cpu_loads_on_the_device(device):
    loaded = reloaded({"x": counting(3, 4)[1:]}, map_location=device)["x"]
    assert loaded.device.type == device.type
    assert_equal(loaded, counting(3, 4)[1:], exact=True)


def test_a_module_moves_there_and_back(device):
    original = model()
    moved = copy.deepcopy(original).to(device)
    assert device_types(moved) == {device.type}
    assert device_types(moved.cpu()) == {"cpu"}
    assert_equal(moved.state_dict(), original.state_dict(), exact=True)


def test_tied_weights_stay_tied_when_their_module_moves(device):
    tied = nn.Sequential(nn.Embedding(4, 3), nn.Linear(3, 4))
    tied[1].weight = tied[0].weight
    tied.to(device)
    assert tied[1].weight is tied[0].weight


def test_a_module_on_the_device_can_be_copied(device):
    moved = model().to(device)
    copied = copy.deepcopy(moved)
    assert device_types(copied) == {device.type}
    assert_equal(copied.state_dict(), moved.state_dict(), exact=True)


def test_a_state_dict_loads_across_devices(device):
    first, moved, last = model(), model().to(device), model()
    moved.load_state_dict(first.state_dict())
    last.load_state_dict(moved.state_dict())
    assert device_types(moved) == {device.type}
    assert_equal(last.state_dict(), first.state_dict(), exact=True)


if __name__ == "__main__":
    run_tests()
