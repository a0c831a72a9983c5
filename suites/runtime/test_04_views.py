"""A view shares its base's memory, also across a synchronise, and nothing else does."""

import torch

from torch_conform import assert_equal, case, level, parametrize, run_tests
from torch_conform.device.target import current_target
from torch_conform.workloads.fillers import counting

STANDARD = level("standard")
VIEWS = {
    "row": lambda x: x[1],
    "stepped": lambda x: x[::2],
    "t": lambda x: x.t(),
    "view": lambda x: x.view(-1),
    "split": lambda x: x.split(2)[1],
    "column": case(lambda x: x[:, 2], STANDARD),
    "narrow": case(lambda x: x.narrow(1, 1, 3), STANDARD),
    "chunk": case(lambda x: x.chunk(2, dim=1)[1], STANDARD),
    "unbind": case(lambda x: x.unbind()[2], STANDARD),
    "diagonal": case(lambda x: x.diagonal(1), STANDARD),
    "unfold": case(lambda x: x.unfold(1, 2, 3), STANDARD),
    "unsqueeze": case(lambda x: x.unsqueeze(1), STANDARD),
    "as_strided": lambda x: x.as_strided((2, 3), (7, 2), 1),
    "detach": case(lambda x: x.detach(), STANDARD),
    "data": case(lambda x: x.data, STANDARD),
    "view_of_views": case(lambda x: x.view(2, 12)[1].view(3, 4).t()[1:], STANDARD),
}
WRITES = {
    "add_": lambda x: x.add_(100),
    "copy_": lambda x: x.copy_(-counting(*x.shape).to(x.device)),
    "setitem": lambda x: x.__setitem__(0, -1.0),
    "zero_": lambda x: x.zero_(),
}
# A back end that records a graph ends it at a synchronise, and may forget there what is shared.
PAUSES = {"at_once": lambda: None, "synchronised": lambda: current_target().synchronize()}


def assert_as_on_the_cpu(steps, device):
    __tracebackhide__ = True
    for name, write in WRITES.items():
        got, wanted = (steps(counting(4, 6).to(place), write) for place in (device, "cpu"))
        assert_equal(got, wanted, f"after {name}", exact=True)


@parametrize(take=VIEWS, pause=PAUSES)
def test_a_write_to_a_view_reaches_its_base(device, take, pause):
    def steps(base, write):
        view = take(base)
        pause()
        write(view)
        pause()
        return {"the base": base, "the view": view}

    assert_as_on_the_cpu(steps, device)


@parametrize(take=VIEWS, pause=PAUSES)
def test_a_write_to_a_base_shows_in_its_view(device, take, pause):
    def steps(base, write):
        view = take(base)
        pause()
        write(base)
        pause()
        return view

    assert_as_on_the_cpu(steps, device)


@parametrize(pause=PAUSES)
def test_overlapping_views_see_each_others_writes(device, pause):
    base = counting(6).to(device)
    left, right = base[:4], base[2:]
    del base
    left.mul_(10)
    pause()
    right.add_(1)
    pause()
    assert_equal([left, right], [[10, 20, 31, 41], [31, 41, 6, 7]], exact=True)


@parametrize(pause=PAUSES)
def test_a_result_does_not_follow_later_writes_to_its_operand(device, pause):
    x = counting(2, 3).to(device)
    results = {"clone": x.clone(), "x + 0": x + 0, "to(copy=True)": x.to(device, copy=True)}
    results["contiguous"] = x.t().contiguous().t()
    pause()
    x.mul_(-1)
    pause()
    assert_equal(results, dict.fromkeys(results, counting(2, 3)), exact=True)


def test_a_view_keeps_its_memory_when_the_base_is_dropped(device):
    view = counting(40, 50).to(device)[30:]
    others = [torch.zeros(40, 50).to(device) for _ in range(4)]
    assert_equal([view, others[0]], [counting(40, 50)[30:], torch.zeros(40, 50)], exact=True)


def test_a_gradient_flows_through_a_write_to_a_view(device):
    x = counting(2, 3).to(device).requires_grad_()
    y = x.clone()
    y[1].mul_(5)
    y.backward(torch.ones(2, 3).to(device))
    assert_equal(x.grad, [[1, 1, 1], [5, 5, 5]], exact=True)


if __name__ == "__main__":
    run_tests()
