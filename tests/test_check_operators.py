"""`check_operators` names the one wrong operator of a model, and accepts a right one."""

import json
import sys

import pytest
import torch
import torch.nn.functional as F
from project import ROOT
from torch import nn

from torch_conform import check_operators
from torch_conform.errors import InconclusiveError
from torch_conform.ops import recurrent

MODELS = """
import json, warnings
import torch, torch.nn.functional as F, torch_conform.sim.install
from torch_conform import check_operators

def on_sim(*shape):
    return torch.randn(shape).to("sim").requires_grad_()

def forward():
    hidden = F.linear(on_sim(8, 4), on_sim(3, 4)).tanh()
    return F.elu(hidden.t()).sum()

def backward():
    image = on_sim(2, 3, 6, 7).contiguous(memory_format=torch.channels_last)
    F.avg_pool2d(image, 2, 2, 1).square().sum().backward()

def side_effect():
    on_sim(2, 300).detach().softmax(-1)

def buffer():
    torch.nn.BatchNorm1d(4).to("sim")(on_sim(9, 4))

def precision():
    torch.bmm(on_sim(2, 32, 32), on_sim(2, 32, 32))

def swallowed():
    try:
        forward()
    except AssertionError:
        pass

def message(model, **options):
    try:
        with check_operators("sim", **options):
            model()
    except AssertionError as error:
        return str(error)

warnings.simplefilter("ignore")
found = {m.__name__: message(m) for m in (forward, backward, side_effect, buffer, precision, swallowed)}
json.dump(found | {"skipped": message(forward, skip=["aten.elu"])}, open("found.json", "w"))
"""  # noqa: E501
CULPRITS = {
    "forward": ("elu_strided_input", "aten.elu."),
    "swallowed": ("elu_strided_input", "aten.elu."),
    "backward": ("avg_pool_backward_channels_last", "aten.avg_pool2d_backward."),
    "side_effect": ("softmax_overwrites_input", "aten._softmax."),
    "buffer": ("batch_norm_keeps_running_variance", "aten.native_batch_norm."),
    "precision": ("bmm_tf32", "aten.bmm."),
}


def messages(project, faults):
    variables = {"TORCH_CONFORM_SIM_FAULTS": ",".join(faults)}
    ran = project.write(models=MODELS).execute(sys.executable, "models.py", variables=variables)
    assert ran.code == 0
    return json.loads((project.folder / "found.json").read_text())


@pytest.fixture(scope="module")
def faulty(new_project):
    return messages(new_project(), {fault for fault, _ in CULPRITS.values()})


@pytest.mark.parametrize("model", CULPRITS)
def test_the_faulty_operator_is_named(faulty, model):
    assert faulty[model].startswith(CULPRITS[model][1])


def test_the_message_has_the_inputs_and_the_users_line(faulty):
    assert "self: float32[3, 8] strides (1, 3)" in faulty["forward"]
    assert "F.elu(hidden.t())" in faulty["forward"]
    assert "F.avg_pool2d(image, 2, 2, 1)" in faulty["backward"]


def test_a_skipped_operators_error_is_not_blamed_on_the_next(faulty):
    assert faulty["skipped"] is None


def test_the_healthy_device_raises_no_alarm(project):
    assert set(messages(project, []).values()) == {None}


def test_the_manual_shows_a_real_message(faulty):
    shown = (ROOT / "docs/models.md").read_text().split("```")[3].splitlines()
    assert shown[1].partition(":")[0] == faulty["forward"].partition(":")[0]
    assert shown[2:4] == faulty["forward"].splitlines()[1:3]


@pytest.mark.filterwarnings("ignore:check_operators")
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), (2, 9, 16)),
        (lambda: nn.GRU(5, 7, 2), (6, 3, 5)),
        (lambda: nn.Sequential(nn.ConvTranspose2d(4, 4, 3), nn.GroupNorm(2, 4)), (2, 4, 5, 5)),
        (lambda: nn.Sequential(nn.Linear(8, 8), nn.RMSNorm(8), nn.Mish()), (5, 8)),
        (lambda: nn.Sequential(nn.Conv1d(3, 3, 2), nn.Upsample(9, mode="linear")), (2, 3, 6)),
    ],
)
def test_torchs_own_layers_are_right_on_the_cpu(layer, shape, autocast):
    torch.manual_seed(0)
    model, x = layer(), torch.randn(shape)
    optimizer = torch.optim.Adam(model.parameters())
    with check_operators("cpu") as tally:
        with torch.autocast("cpu", enabled=autocast):
            output = model(x)
        (output[0] if isinstance(output, tuple) else output).float().square().mean().backward()
        optimizer.step()
    assert tally.checked.total() > 20
    assert {reason for _, reason in tally.unchecked} <= {"it is random"}


def test_a_block_that_never_used_the_device_is_an_error():
    with pytest.raises(InconclusiveError, match="no operator call"), check_operators("meta"):
        torch.ones(2) + 1


def test_a_call_that_cannot_be_checked_is_a_warning_or_with_strict_an_error():
    with pytest.warns(UserWarning, match=r"aten\.rand.*random"), check_operators("cpu"):
        F.relu(torch.randperm(3))
    with pytest.raises(InconclusiveError, match="random"), check_operators("cpu", strict=True):
        F.relu(torch.randperm(3))


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"proj_size": 3}])
def test_cudnns_weights_may_be_columns_as_under_autocast(options):
    lstm, x = nn.LSTM(5, 7, 2, **options).double(), torch.randn(4, 2, 5).double()
    state = torch.zeros(2, 2, lstm.proj_size or 7).double(), torch.zeros(2, 2, 7).double()
    arguments = {"input": x, "hx": state[0], "cx": state[1], "mode": 2, "hidden_size": 7}
    arguments |= {"num_layers": 2, "weight_stride0": len(lstm.all_weights[0])}
    arguments |= dict.fromkeys(("dropout", "bidirectional", "batch_first", "batch_sizes"), False)
    columns = [weight.reshape(-1, 1) for weight in lstm.parameters()]
    assert recurrent.network(**arguments, weight=columns)[0].equal(lstm(x, state)[0])
