"""Saving and loading the autotuner's choices. The `distributed` suite tests the sync."""

import json

import pytest
import torch

triton = pytest.importorskip("triton")

from torch_conform.kernels.autotune_cache import AutotuneCacheError, load, save  # noqa: E402

KEY = (601, (2, 3), None, "torch.float32")


def tuner(*, tuned=False, warps=(1, 8), pre_hook=None):
    def body(x, BLOCK):
        pass

    configs = [
        triton.Config({"BLOCK": (4, 8), "AS": torch.half}, count, num_stages=5, pre_hook=pre_hook)
        for count in warps
    ]
    kernel = triton.autotune(configs, key=[])(triton.jit(body))
    if tuned:
        kernel.cache[KEY] = configs[-1]
    return kernel


@pytest.fixture
def file(tmp_path):
    save({"a": tuner(tuned=True), "b": tuner(tuned=True)}, tmp_path / "choices.json")
    return tmp_path / "choices.json"


def test_a_choice_comes_back_with_its_warps_stages_and_hook(file):
    kernel = tuner(pre_hook=print)
    kernel.cache[(7,)] = kernel.configs[0]
    load({"a": kernel, "b": tuner()}, file)
    config = kernel.cache[KEY]
    assert (config.num_warps, config.num_stages, config.pre_hook) == (8, 5, print)
    assert kernel.cache[(7,)] is kernel.configs[0]
    assert list(file.parent.iterdir()) == [file]


def test_a_kernel_under_heuristics_is_found(file):
    kernel = tuner()
    load({"a": triton.heuristics({})(kernel), "b": tuner()}, file)
    assert list(kernel.cache) == [KEY]


@pytest.mark.parametrize(
    ("others", "reason"),
    [
        (dict, "unknown kernel 'b'"),
        (lambda: {"b": tuner(), "c": tuner()}, "kernel 'c' is missing"),
        (lambda: {"b": tuner(warps=(1, 2))}, "kernel 'b' has no config"),
    ],
)
def test_strict_mode_refuses_all_of_a_file_that_does_not_fit(file, others, reason):
    kernel = tuner()
    with pytest.raises(AutotuneCacheError, match=reason):
        load({"a": kernel, **others()}, file)
    assert not kernel.cache
    load({"a": kernel, **others()}, file, strict=False)
    assert list(kernel.cache) == [KEY]


def test_a_refused_save_leaves_the_old_file(file):
    before = file.read_text()
    with pytest.raises(AutotuneCacheError, match="'a' is missing"):
        save({"a": tuner()}, file)
    assert file.read_text() == before


def test_a_kernel_with_one_config_is_not_missing(file):
    save({"a": tuner(warps=[1])}, file)
    assert json.loads(file.read_text()) == []


def test_a_kernel_that_is_not_autotuned_is_refused(file):
    with pytest.raises(AutotuneCacheError, match="'a' is not autotuned"):
        save({"a": tuner().fn}, file)


@pytest.mark.parametrize(
    "text",
    [b"", b"\xff", b"{}", b"[1]", b'[{"kernel": "a"}]', b'[{"kernel":"a","key":[{}],"config":{}}]'],
)
def test_a_damaged_file_is_refused_by_name(file, text):
    file.write_bytes(text)
    with pytest.raises(AutotuneCacheError, match=r"choices\.json"):
        load({"a": tuner()}, file, strict=False)
