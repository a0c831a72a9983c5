"""The healthy simulated device. It is registered in a child, since that cannot be undone."""

import copy
import functools
import io
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest
import torch
from torch import nn

from torch_conform.sim import backend


def start_child():
    torch.set_num_threads(1)
    backend.register()


def sim_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_child)


CHILD = functools.cache(sim_process)


@pytest.fixture(scope="module", autouse=True)
def _stop_the_child():
    yield
    CHILD().shutdown()
    CHILD.cache_clear()


def run_body(name, arguments):
    try:
        globals()[name].__wrapped__(**arguments)
    except pytest.fail.Exception as failure:
        raise AssertionError(str(failure)) from None


def in_child(body):
    @functools.wraps(body)
    def test(**arguments):
        CHILD().submit(run_body, body.__name__, arguments).result(120)

    return test


def on_sim(*values):
    return torch.tensor(values, device="sim")


def small_network():
    layers = nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 2)
    return nn.Sequential(*layers), torch.randn(3, 2, 4, 4)


def assert_same(actual, expected):
    assert actual.device == torch.device("sim", 0)
    torch.testing.assert_close(actual.cpu(), expected.cpu())


@in_child
def test_it_is_a_separate_device():
    host = torch.ones(2)
    moved = host.to("sim")
    host.zero_()
    assert (moved * torch.tensor(3.0)).tolist() == [3, 3]
    assert moved[torch.tensor([1])].tolist() == [1]
    with pytest.raises(RuntimeError, match="same device"):
        moved + host
    with pytest.raises(RuntimeError, match="same device"):
        torch.sum(moved, 0, out=torch.tensor(0.0))


@in_child
def test_new_memory_is_not_zero():
    for dtype in (torch.float16, torch.float32, torch.int64, torch.bool):
        assert torch.empty(5, dtype=dtype, device="sim").cpu().all()


@in_child
def test_views_alias_their_base_even_after_it_grows():
    base = on_sim(1.0, 2.0, 3.0, 4.0)
    view = base.view(2, 2).t()
    view[0] += 10
    assert base.tolist() == [11, 2, 13, 4]
    base.resize_(100_000).fill_(7)
    assert view.tolist() == [[7, 7], [7, 7]]


@in_child
def test_out_is_resized_and_returned():
    out = torch.empty(0, device="sim")
    assert torch.add(on_sim(1.0, 2.0), 1, out=out) is out
    assert out.tolist() == [2, 3]


@in_child
def test_scalars_and_lazy_conjugates():
    assert (on_sim(5, -5) % 3).tolist() == [2, 1]
    assert (on_sim(5, 6) & 1).tolist() == [1, 0]
    assert on_sim(1 + 2j).conj().cpu().tolist() == [1 - 2j]
    assert on_sim(1 + 2j).conj().imag.cpu().tolist() == [-2]


@pytest.mark.parametrize("mode", ["foreach", "fused", "maximize"])
@in_child
def test_training_follows_the_cpu(mode):
    network, x = small_network()
    weights = []
    for device in ("sim", "cpu"):
        model = copy.deepcopy(network).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, **{mode: True})
        for _ in range(2):
            model(x.to(device)).square().mean().backward()
            optimizer.step()
        weights.append(torch.cat([t.flatten() for t in model.state_dict().values()]))
    assert_same(*weights)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@in_child
def test_recurrent_layers_follow_the_cpu(kind):
    layer, x = kind(3, 4), torch.randn(2, 2, 3)
    gradients = []
    for device in ("sim", "cpu"):
        model = copy.deepcopy(layer).to(device)
        model(x.to(device))[0].sum().backward()
        gradients.append(model.weight_hh_l0.grad)
    assert_same(*gradients)


@in_child
def test_models_survive_copying_saving_tracing_and_scripting():
    network, x = small_network()
    model, x = network.eval().to("sim"), x.to("sim")
    copies = [copy.deepcopy(model)]
    for original, save, load in (
        (model, torch.save, functools.partial(torch.load, weights_only=False)),
        (torch.jit.trace(model, x), torch.jit.save, torch.jit.load),
        (torch.jit.script(model), torch.jit.save, torch.jit.load),
    ):
        save(original, file := io.BytesIO())
        copies.append(load(io.BytesIO(file.getvalue())))
    expected = model(x)
    nn.init.zeros_(model[0].weight)
    for restored in copies:
        assert_same(restored(x), expected)


@in_child
def test_moving_a_module_keeps_its_parameters():
    layer = nn.Linear(2, 2)
    weight = layer.weight
    assert layer.to("sim").weight is weight
    assert weight.device.type == "sim"
    assert layer.cpu().weight is weight


@in_child
def test_autocast_narrows_products_and_widens_softmax():
    x = torch.ones(2, 2, device="sim")
    with torch.autocast("sim", torch.bfloat16):
        assert ((x @ x).dtype, (x + x).dtype) == (torch.bfloat16, torch.float32)
        assert (x @ x).softmax(0).dtype == torch.float32


@in_child
def test_it_has_a_generator_of_its_own():
    torch.manual_seed(1)
    host_state, first = torch.get_rng_state(), torch.rand(4, device="sim")
    assert torch.equal(torch.get_rng_state(), host_state)
    assert not torch.equal(torch.rand(4, device="sim"), first)
    torch.sim.manual_seed_all(1)
    assert torch.equal(torch.rand(4, device="sim"), first)


@in_child
def test_gloo_takes_its_tensors():
    with mock.patch.dict(
        os.environ, GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"
    ):
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    gathered = [torch.empty(2, device="sim")]
    torch.distributed.all_gather(gathered, on_sim(1.0, 2.0))
    torch.distributed.destroy_process_group()
    assert gathered[0].tolist() == [1, 2]


@in_child
def test_what_it_lacks_raises_and_does_not_crash():
    x = on_sim(1.0)
    assert x.untyped_storage().new().device == x.device
    assert x.untyped_storage().clone().tolist() == x.cpu().untyped_storage().tolist()
    for lacking in (
        lambda: torch.Generator("sim"),
        lambda: torch.ones(1).pin_memory(),
        lambda: x.untyped_storage().resize_(64),
        lambda: torch.rand(1, device="sim", generator=torch.Generator()),
        x.to_sparse,
    ):
        with pytest.raises(RuntimeError):
            lacking()


@pytest.mark.parametrize(
    ("visible", "cards"), [(None, [0, 1, 2]), ("2,0", [2, 0]), ("1,3,0", [1]), ("", [])]
)
def test_cards_are_hidden_as_cuda_hides_them(monkeypatch, visible, cards):
    monkeypatch.setenv("TORCH_CONFORM_SIM_CARDS", "3")
    if visible is not None:
        monkeypatch.setenv("SIM_VISIBLE_DEVICES", visible)
    module = backend.SimModule()
    assert (module.visible_cards(), module.is_available()) == (cards, bool(cards))
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        module.set_device(len(cards))


UNDER_ANOTHER_NAME = """
import os, psutil, torch
from torch_conform.sim.backend import SimModule, register

class Vendor(SimModule):
    def chip(self):
        return "910"

before = psutil.Process().num_threads(), psutil.Process().num_fds()
register("npu", Vendor("npu"))
assert (psutil.Process().num_threads(), psutil.Process().num_fds()) == before
assert not torch.npu.is_initialized()
if os.fork() == 0:
    x = torch.ones(1, device="npu", requires_grad=True)
    (x * 3).sum().backward()
    print(x.grad, torch.npu.chip(), torch.npu.is_initialized(), flush=True)
    os._exit(0)
os.wait()
"""


def test_it_registers_under_another_name_and_can_then_be_forked():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", UNDER_ANOTHER_NAME]
    output = subprocess.check_output(command, env=environment, text=True, timeout=120)
    assert output == "tensor([3.], device='npu:0') 910 True\n"


ENDS_WITH_A_BACKWARD_PASS = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import torch, torch_conform.sim.install

sys.setswitchinterval(100)
x = torch.randn(3).to("sim").requires_grad_()
(x * x).sum().backward()
"""


def test_a_program_that_ends_with_a_backward_pass_exits_cleanly(project):
    """On one core, and with no forced switches, autograd's thread is left behind at the exit."""
    ran = project.write(model=ENDS_WITH_A_BACKWARD_PASS).execute(sys.executable, "model.py")
    assert ran.code == 0
