"""`check_operators` has a verdict for every call in a training step of public architectures."""

import pytest
import torch

from torch_conform import check_operators

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 97, "hidden_size": 32, "num_hidden_layers": 1}
ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
DECODER = {**SIZES, **ATTENTION, "intermediate_size": 48, "attention_dropout": 0.1}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
MODELS = {
    "Llama": DECODER,
    "Qwen3Moe": {**DECODER, **EXPERTS, "experts_implementation": "grouped_mm"},
    "Gemma2": DECODER,
    "Mamba": {**SIZES, "state_size": 4},
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_nothing_is_left_unchecked(name, dtype):
    torch.manual_seed(0)
    kind = getattr(transformers, f"{name}ForCausalLM")
    model = kind(kind.config_class(**MODELS[name])).to(dtype).train()
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.randint(97, (2, 9))
    with check_operators("cpu") as tally:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    assert not tally.unchecked
    assert ("aten._grouped_mm.default" in tally.checked) == (name == "Qwen3Moe")
