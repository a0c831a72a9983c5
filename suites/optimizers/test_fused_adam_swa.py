"""Fused Adam with weight averaging: each step equals the formula, from the state before it."""

import copy
import io

import torch
from torch import bfloat16, float16, float32, float64

from torch_conform import (
    Layout,
    TestCase,
    case,
    deterministic_cudnn,
    kernels,
    parametrize,
    randn,
    requires,
    run_tests,
    triton_globals,
)
from torch_conform.kernels.triton_versions import launches_of
from torch_conform.testing.checks import to_device
from torch_conform.testing.marks import torch_has
from torch_conform.workloads.adam_swa_training import AdamSWATraining
from torch_conform.workloads.triton_cases import COMPILED, FULL, STANDARD, standard

pytestmark = requires("triton")

MODES = ["pytorch_adam", "apex_adam", "apex_adamw"]
DTYPE_PAIRS = [
    case((compute, state), STANDARD, *[COMPILED] * (bfloat16 in (compute, state)))
    for compute in (float16, bfloat16, float32, float64)
    for state in (float16, bfloat16, float32, float64)
]
# Each is large enough for a wrong use of it to show in one step.
STRONG = {"lr": 0.1, "betas": (0.7, 0.8), "eps": 0.01, "weight_decay": 0.3}


class TestFusedAdamSWA(TestCase):
    def test_defaults(self):
        AdamSWATraining().check_steps(2)

    @parametrize(mode=MODES, corrected=[True, case(False, STANDARD)])
    def test_modes(self, mode, corrected):
        AdamSWATraining([1100], mode=mode, bias_correction=corrected, **STRONG).check_steps(2)

    @parametrize(dtypes=DTYPE_PAIRS, mode=[MODES[0], *(case(mode, FULL) for mode in MODES[1:])])
    def test_every_pair_of_compute_and_state_dtypes(self, dtypes, mode):
        AdamSWATraining(dtypes=dtypes, mode=mode, **STRONG).check_steps(2)

    @STANDARD
    @requires("float16")
    def test_one_launch_for_each_pair_of_dtypes(self):
        dtypes = [(float16, float32), (float32, float32)] * 2 + [(float16, float32)]
        training = AdamSWATraining([5, 1500, 70, 3, 9], dtypes)
        with launches_of(kernels.adam_swa.program, "adam_swa") as launches:
            training.check_steps()
        self.assertEqual(len(launches), 2)

    @STANDARD
    @requires("float64")
    @deterministic_cudnn()
    def test_the_classic_case(self):
        torch.default_generator.manual_seed(19260817)
        training = AdamSWATraining(torch.randint(128, 2049, (32,)).tolist(), (float32, float64))
        adam = torch.optim.Adam(training.master)
        for p in training.master:
            m, v = randn(*p.shape, dtype=float64), torch.rand(p.shape, dtype=float64)
            moments = to_device({"exp_avg": m, "exp_avg_sq": v})
            adam.state[p] = {"step": torch.tensor(1900.0), **moments}
        training.take_over(adam, steps=1900)
        training.check_steps(2)

    @parametrize(mode=standard(*MODES))
    def test_many_steps_under_a_schedule(self, mode):
        training = AdamSWATraining([130], mode=mode, weight_decay=0.01)
        for step in range(40):
            training.optimizer.param_groups[0]["lr"] = training.settings["lr"] = 0.1 / (1 + step)
            training.check_steps()

    @parametrize(clip={"float": 0.3, "tensor": case(torch.tensor(0.3), STANDARD)})
    def test_the_gradient_is_scaled_before_the_decay_is_added(self, clip):
        AdamSWATraining([130], **STRONG).check_steps(clip=clip)

    @STANDARD
    @parametrize(layout=[Layout.CONTIGUOUS, Layout.OFFSET])
    def test_sizes_round_a_block_aligned_or_not(self, layout):
        AdamSWATraining([1, 1023, 1024, 1025, 2048, 4097], layout=layout).check_steps()

    @FULL
    @COMPILED
    @parametrize(sizes={"many_tensors": range(1, 2000, 10), "one_large": [2**20 + 1]})
    def test_scale(self, sizes):
        AdamSWATraining(sizes).check_steps()

    @parametrize(sizes=standard((0, 130, 0, 7), (0,)))
    def test_empty_tensors(self, sizes):
        AdamSWATraining(sizes).check_steps(2)

    @STANDARD
    def test_a_tensor_without_a_gradient_sits_the_step_out(self):
        training = AdamSWATraining([130, 1100, 7])
        for missing in [{1}, {0, 1, 2}, {0}, set()]:
            training.check_steps(missing=missing)

    @STANDARD
    def test_tensors_that_move_are_followed(self):
        training = AdamSWATraining()
        for weights in training.lists():
            training.check_steps()
            old = weights[0].data  # kept, so that a stale address corrupts nothing else
            weights[0].data = old.clone()
            training.check_steps()
        state = training.optimizer.state[training.master[0]]
        state["exp_avg"] = state["exp_avg"] * 2
        training.check_steps()

    @STANDARD
    @COMPILED
    @triton_globals(False)
    @parametrize(mode=MODES)
    def test_the_kernel_reads_no_python_global(self, mode):
        AdamSWATraining([130], mode=mode).check_steps()

    @STANDARD
    def test_a_closure_gives_the_gradients_and_the_loss(self):
        training = AdamSWATraining([7], lr=0.5)
        weights, before = training.compute[0].requires_grad_(), training.snapshot(0)["master"]

        def closure():
            weights.sum().backward()
            return "loss"

        with torch.no_grad():
            self.assertEqual(training.optimizer.step(closure), "loss")
        self.assertTrue((weights.cpu() < before - 0.25).all(), "each weight should fall by lr")

    @parametrize(set_to_none=[True, False])
    def test_zero_grad_clears_the_compute_weights(self, set_to_none):
        training = AdamSWATraining([7])
        training.compute[0].grad = randn(7).to(self.device)
        training.optimizer.zero_grad(set_to_none)
        self.assertEqual(training.compute[0].grad, None if set_to_none else torch.zeros(7))


class TestHandOver(TestCase):
    @parametrize(
        steps=[0, case(3, STANDARD)], kind=[torch.optim.Adam, case(torch.optim.AdamW, STANDARD)]
    )
    def test_carries_on_from_a_torch_optimizer(self, steps, kind):
        mode = "apex_adamw" if kind is torch.optim.AdamW else "pytorch_adam"
        training = AdamSWATraining([130], mode=mode, **STRONG)
        (master,), adam = training.master, kind(training.master, **STRONG)
        for _ in range(steps):
            master.grad = randn(130).to(self.device)
            adam.step()
        training.take_over(adam, steps)
        for moment in ("exp_avg", "exp_avg_sq"):
            wanted = adam.state[master].get(moment, torch.zeros(130))
            self.assertEqual(training.snapshot(0)[moment], wanted, moment, exact=True)
        training.check_steps(2)

    @parametrize(stepped={"into_a_new_optimizer": False, "into_one_that_has_stepped": True})
    def test_a_state_dict_resumes_exactly(self, stepped):
        first, second, file = AdamSWATraining([130], **STRONG), AdamSWATraining([130]), io.BytesIO()
        first.check_steps(2)
        second.check_steps(int(stepped))
        torch.save(first.optimizer.state_dict(), file)
        second.optimizer.load_state_dict(
            torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
        )
        gradient = randn(130)
        for (saved,), (loaded,) in zip(first.lists(), second.lists(), strict=True):
            loaded.copy_(saved)
        for training in (first, second):
            training.compute[0].grad = to_device(gradient)
            training.optimizer.step()
        self.assertEqual(second.snapshot(0), first.snapshot(0), exact=True)

    @STANDARD
    def test_a_deep_copy_steps_its_own_tensors(self):
        original = AdamSWATraining([130])
        original.check_steps()
        before = original.snapshot(0)
        copy.deepcopy(original).check_steps()
        self.assertEqual(original.snapshot(0), before, exact=True)


class TestRefusals(TestCase):
    @parametrize(
        refusal={
            "lengths": (lambda x: ([x], [x, x], [x]), "1 master, 2 compute and 1 averaged"),
            "compute_shape": (lambda x: ([x], [x[1:]], [x]), "compute tensor 0 has the shape"),
            "averaged_shape": (lambda x: ([x], [x], [x.view(-1)]), "averaged tensor 0 has the sh"),
            "master_layout": (lambda x: ([x.t()], [x], [x]), "master tensor 0 is not contiguous"),
            "compute_layout": (lambda x: ([x], [x.t()], [x]), "compute tensor 0 is not contig"),
            "averaged_layout": (lambda x: ([x], [x], [x.t()]), "averaged tensor 0 is not contig"),
            "averaged_dtype": (lambda x: ([x], [x], [x.half()]), "averaged tensor 0 is torch.fl"),
            "integers": (lambda x: ([x], [x.int()], [x]), "compute tensor 0 is torch.int32"),
            "devices": (lambda x: ([x], [x.to("meta")], [x]), "compute tensor 0 is on meta"),
        }
    )
    def test_lists(self, refusal):
        spoil, message = refusal
        with self.assertRaisesRegex((TypeError, ValueError), message):
            kernels.adam_swa.optimizer.FusedAdamSWA(*spoil(randn(4, 4).to(self.device)), 0.9)

    @parametrize(
        refusal={
            "sparse": (lambda x: x.to_sparse(), "gradient 0 is sparse"),
            "stepped": (lambda x: x.repeat(2)[::2], "gradient 0 is not contiguous"),
        }
    )
    def test_gradients(self, refusal):
        spoil, message = refusal
        training = AdamSWATraining([7])
        training.compute[0].grad = spoil(randn(7).to(self.device))
        with self.assertRaisesRegex(ValueError, message):
            training.optimizer.step()
        training.check_steps()  # the refused step was not counted

    @requires("float16")
    @torch_has("Tensor.grad_dtype")
    def test_a_gradient_of_another_dtype(self):
        training = AdamSWATraining([7])
        training.compute[0].grad_dtype = None
        training.compute[0].grad = randn(7, dtype=float16).to(self.device)
        with self.assertRaisesRegex(TypeError, "gradient 0 is torch.float16, not torch.float32"):
            training.optimizer.step()

    def test_several_clip_scales(self):
        with self.assertRaisesRegex(ValueError, "grad_clip_scale has 2 elements"):
            AdamSWATraining([7]).check_steps(clip=torch.ones(2))

    def test_the_state_dict_of_other_shapes(self):
        saved, training = AdamSWATraining([130]), AdamSWATraining([7])
        saved.optimizer.step()
        training.optimizer.load_state_dict(saved.optimizer.state_dict())
        with self.assertRaisesRegex(ValueError, "exp_avg of tensor 0 has the shape"):
            training.optimizer.step()

    @parametrize(setting=[("mode", "adamw"), ("lr", -1.0), ("betas", (0.9, 1.0))])
    def test_settings(self, setting):
        with self.assertRaisesRegex(ValueError, setting[0]):
            AdamSWATraining([7], **dict([setting]))

    @parametrize(option=["amsgrad", "maximize"])
    def test_an_adam_that_steps_another_way(self, option):
        training = AdamSWATraining([7])
        with self.assertRaisesRegex(ValueError, option):
            training.take_over(torch.optim.Adam(training.master, **{option: True}), steps=0)

    def test_several_parameter_groups(self):
        training = AdamSWATraining([7, 7])
        with self.assertRaisesRegex(ValueError, "2 parameter groups"):
            training.take_over(torch.optim.Adam([{"params": [p]} for p in training.master]), 0)
        with self.assertRaisesRegex(ValueError, "one parameter group"):
            training.optimizer.add_param_group({"params": [randn(7)]})


if __name__ == "__main__":
    run_tests()
