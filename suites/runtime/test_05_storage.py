"""`resize_`, `set_` and storages, on which `out=`, checkpoints and sharded training are built."""

import torch

from torch_conform import assert_equal, parametrize, requires, run_tests
from torch_conform.workloads.fillers import counting


@parametrize(shape=[(2, 2), (4, 3), (50, 1000)])
def test_resize_keeps_the_elements_that_fit(device, shape):
    x = counting(3, 4).to(device)
    x.resize_(shape)
    assert x.shape == shape
    kept = min(12, x.numel())
    assert_equal(x.cpu().flatten()[:kept], counting(kept), exact=True)


def test_a_grown_tensor_has_room_of_its_own(device):
    x, neighbour = counting(4).to(device), counting(4).to(device)
    x.resize_(50_000).copy_(-counting(50_000).to(device))
    assert_equal([x, neighbour], [-counting(50_000), counting(4)], exact=True)


def test_an_empty_out_is_resized(device):
    out = torch.empty(0).to(device)
    torch.neg(counting(3, 4).to(device), out=out)
    assert_equal(out, -counting(3, 4), exact=True)


def test_assigning_data_swaps_the_values(device):
    parameter = torch.nn.Parameter(counting(3).to(device))
    parameter.data = counting(2, 4).to(device)
    assert_equal(parameter * 2, counting(2, 4) * 2, exact=True)


@requires("storage")
def test_views_have_the_storage_and_geometry_of_the_cpus(device):
    def geometry(base):
        view = base.t()[2:, ::2]
        storage = view.untyped_storage()
        shared = storage.data_ptr() == base.untyped_storage().data_ptr()
        return view.stride(), view.storage_offset(), view.data_ptr() - base.data_ptr(), shared

    assert geometry(counting(4, 6).to(device)) == geometry(counting(4, 6))


@requires("storage")
def test_set_to_a_tensor_shares_its_memory(device):
    source, x = counting(3, 4).to(device), torch.empty(0).to(device)
    x.set_(source[1:])
    x.neg_()
    assert_equal(source, counting(3, 4) * torch.tensor([[1], [-1], [-1]]), exact=True)


@requires("storage")
def test_set_to_a_storage_takes_an_offset_and_strides(device):
    storage = counting(12).to(device).untyped_storage()
    x = torch.empty(0).to(device).set_(storage, 2, (2, 3), (1, 4))
    assert_equal(x, [[3, 7, 11], [4, 8, 12]], exact=True)


@requires("storage")
def test_set_to_nothing_leaves_the_other_views_alone(device):
    x = counting(4).to(device)
    view = x[1:]
    x.set_()
    assert_equal([x, view], [torch.empty(0), [2, 3, 4]], exact=True)


@requires("storage")
def test_a_storage_can_be_cloned_and_moved(device):
    x = counting(6).to(device)
    clone = x.untyped_storage().clone()
    x.zero_()
    assert clone.device.type == device.type
    assert_equal(torch.empty(0).set_(clone.cpu())[:6], counting(6), exact=True)


@requires("storage_resize")
def test_a_view_follows_its_base_to_larger_memory(device):
    base = counting(4).to(device)
    view = base[1:3]
    base.resize_(50_000).fill_(7)
    assert_equal(view, [7, 7], exact=True)


@requires("storage_resize")
def test_a_storage_can_be_emptied_and_filled_again(device):
    """As FSDP does to every parameter at every step."""
    x = counting(3, 4).to(device)
    view, storage = x[1], x.untyped_storage()
    size = storage.nbytes()
    assert storage.resize_(0).nbytes() == 0
    storage.resize_(size)
    x.copy_(-counting(3, 4))
    assert_equal(view, [-5, -6, -7, -8], exact=True)


if __name__ == "__main__":
    run_tests()
