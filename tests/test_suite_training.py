"""A model that trains wrongly fails, and its failure names the first operator that diverges."""

import pytest

CULPRITS = {
    "batch_norm_keeps_running_variance": ("convnet", "aten.native_batch_norm."),
    "embedding_backward_races": ("embeddings", "aten.embedding_dense_backward."),
}


@pytest.fixture(scope="module")
def faulty(new_project):
    variables = {"TORCH_CONFORM_SIM_FAULTS": ",".join(CULPRITS)}
    selection = ("training", "-k", "TestFloat32 and test_each_step", "--reruns=0")
    return new_project().run(*selection, device="sim", variables=variables)


@pytest.mark.parametrize(("model", "operator"), CULPRITS.values())
def test_the_failure_names_the_operator(faulty, model, operator):
    assert operator in faulty[f"test_each_step[{model}]"]["reason"]


def test_the_models_without_those_operators_pass(faulty):
    passed = {name for name, status in faulty.statuses().items() if status == "pass"}
    assert passed == {f"TestFloat32::test_each_step[{m}]" for m in ("mlp", "transformer", "lstm")}
