"""Rank 0 tunes a Triton kernel, and every rank then runs what it chose."""

import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

from torch_conform import (
    FLOATS,
    MultiRankTestCase,
    TestCase,
    kernels,
    level,
    parametrize,
    randn,
    reference,
    requires,
    run_tests,
    triton_cache,
)

pytestmark = [level("standard"), requires("triton")]

WIDTH = 601


def row_sums(*arguments, **options):
    return kernels.autotune_sample.RowSums(*arguments, **options)


def named(**samples):
    return {name: sample.kernel for name, sample in samples.items()}


def expected_sums(x):
    return reference(lambda x: x.float().sum(1), x, precision=torch.float32)


def of_every_rank(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


class TestSync(MultiRankTestCase):
    def setUp(self):
        self.cache = kernels.autotune_cache
        self.x = randn(5, WIDTH).to(self.device)
        self.sums = row_sums(favourite=self.rank)  # left alone, the ranks would disagree

    def tune_on_rank_0(self):
        if self.rank == 0:
            self.sums(self.x)

    def assert_every_rank_refuses(self, offered, reason):
        before = self.sums.choices
        with self.assertRaisesRegex(self.cache.AutotuneCacheError, reason):
            self.cache.sync(offered)
        self.assertEqual(self.sums.choices, before)
        self.assertEqual(of_every_rank(self.rank), [0, 1], "the ranks are out of step")

    @parametrize(favourite=[0, 1, 2])
    def test_every_rank_launches_with_the_config_of_rank_0(self, favourite):
        self.sums = row_sums(favourite=(favourite + self.rank) % 3)
        self.tune_on_rank_0()
        self.cache.sync(named(sums=self.sums))
        self.sums(self.x)
        used, chosen = self.sums.kernel.best_config, kernels.autotune_sample.CONFIGS[favourite]
        self.assertEqual(used.kwargs, chosen.kwargs)
        self.assertEqual((used.num_warps, used.num_stages), (chosen.num_warps, chosen.num_stages))

    @parametrize(dtype=FLOATS, timer=["rigged", "real"])
    def test_receivers_benchmark_nothing_and_get_the_identical(self, dtype, timer):
        x = (randn(19, WIDTH) ** 5).to(dtype)  # so wide a range that the order of addition shows
        sums = self.sums if timer == "rigged" else row_sums()
        if self.rank == 0:
            sums(x.to(self.device))
        self.cache.sync(named(sums=sums))
        result = sums(x.to(self.device))
        self.assertEqual(of_every_rank(sums.benchmarks), [3, 0])
        self.assertEqual(result, expected_sums(x))
        self.assertEqual(*of_every_rank(result.cpu()), exact=True)

    def test_ranks_that_disagreed_end_with_equal_choices(self):
        for x in (self.x, self.x[:, :77], self.x.half()):  # a dtype is part of the key
            self.sums(x)
        before = of_every_rank(self.sums.choices)
        self.assertNotEqual(*before)
        self.cache.sync(named(sums=self.sums))
        self.assertEqual(len(self.sums.choices), 3)
        self.assertEqual(self.sums.choices, before[0])

    def test_a_kernel_with_one_config_needs_no_choice(self):
        fixed = row_sums(configs=kernels.autotune_sample.CONFIGS[:1])
        fixed(self.x)
        self.tune_on_rank_0()
        self.cache.sync(named(sums=self.sums, fixed=fixed))
        self.assertEqual((len(self.sums.choices), fixed.choices), (1, {}))

    def test_strict_mode_refuses_an_untuned_kernel_on_every_rank(self):
        """If rank 0 alone raised, the others would wait for its broadcast for ever."""
        self.tune_on_rank_0()
        offered = named(sums=self.sums, idle=row_sums())
        self.assert_every_rank_refuses(offered, "rank 0 cannot send .* 'idle' is missing")

    def test_no_rank_waits_for_choices_that_json_cannot_hold(self):
        if self.rank == 0:
            self.sums.kernel.cache[(torch.float32,)] = self.sums.kernel.configs[0]
        self.assert_every_rank_refuses(named(sums=self.sums), "rank 0 cannot send .* JSON")

    def test_strict_mode_refuses_a_kernel_that_only_the_sender_has(self):
        self.tune_on_rank_0()
        offered = named(sums=self.sums, **({"extra": self.sums} if self.rank == 0 else {}))
        self.assert_every_rank_refuses(offered, "rank 1 refuses .* unknown kernel 'extra'")

    def test_strict_mode_refuses_a_kernel_that_only_a_receiver_has(self):
        self.tune_on_rank_0()
        offered = named(sums=self.sums, **({"extra": row_sums()} if self.rank == 1 else {}))
        self.assert_every_rank_refuses(offered, "rank 1 refuses .* 'extra' is missing")

    def test_lenient_mode_shares_the_kernels_that_both_have(self):
        self.tune_on_rank_0()
        offered = named(sums=self.sums, idle=row_sums(), **{f"only_{self.rank}": self.sums})
        self.cache.sync(offered, strict=False)
        self.assertEqual(len(self.sums.choices), 1)
        self.assertEqual(*of_every_rank(self.sums.choices))

    def test_every_rank_can_load_what_rank_0_saved(self):
        file = self.shared_folder / "choices.json"
        self.tune_on_rank_0()
        if self.rank == 0:
            self.cache.save(named(sums=self.sums), file)
        dist.barrier()
        self.cache.load(named(sums=self.sums), file)
        self.assertEqual(*of_every_rank(self.sums(self.x).cpu()), exact=True)
        self.assertEqual(of_every_rank(self.sums.benchmarks), [3, 0])

    @requires("triton_compiler")
    @parametrize(order=["same", "opposite"])
    def test_ranks_that_compile_into_one_cold_folder_all_get_right_answers(self, order):
        """A race here has given one rank's binary another's metadata."""
        configs = kernels.autotune_sample.CONFIGS
        configs = configs[::-1] if order == "opposite" and self.rank == 1 else configs
        x = [randn(19, WIDTH) for _ in range(2)][self.rank]
        for state in ("cold", "warm"):
            with triton_cache(self.shared_folder):  # forgets what was compiled in memory
                for config in configs:
                    dist.barrier()
                    result = row_sums(configs=[config])(x.to(self.device))
                    self.assertEqual(result, expected_sums(x), f"{state} cache, {config}")
            self.assertTrue(any(self.shared_folder.iterdir()), "the folder was not used")


class TestOneProcess(TestCase):
    def test_sync_does_nothing_without_a_process_group(self):
        tuned, idle = row_sums(favourite=1), row_sums()
        tuned(randn(5, WIDTH).to(self.device))
        before = tuned.choices
        kernels.autotune_cache.sync(named(tuned=tuned, idle=idle))
        self.assertEqual((tuned.choices, idle.choices), (before, {}))

    @parametrize(favourite=[0, 1, 2])
    def test_loading_keeps_warps_and_stages_and_needs_no_benchmark(self, favourite):
        x, first, second = randn(5, WIDTH), row_sums(favourite), row_sums((favourite + 1) % 3)
        result = first(x.to(self.device))
        with tempfile.TemporaryDirectory() as folder:
            kernels.autotune_cache.save(named(sums=first), Path(folder, "choices.json"))
            kernels.autotune_cache.load(named(sums=second), Path(folder, "choices.json"))
        self.assertEqual(second(x.to(self.device)), result, exact=True)
        self.assertEqual(result, expected_sums(x))
        used, chosen = second.kernel.best_config, kernels.autotune_sample.CONFIGS[favourite]
        self.assertEqual((used.num_warps, used.num_stages), (chosen.num_warps, chosen.num_stages))
        self.assertEqual(second.benchmarks, 0)


if __name__ == "__main__":
    run_tests()
