"""Remakes the shipped recordings: python benchmarks/recordings/remake.py [NAME ...]

Each model is built on `meta` from its configuration, with no weights, and `torch-conform record`
notes its calls. It needs `pip install transformers diffusers`.
"""

import subprocess
import sys
from itertools import pairwise

import torch
from torch import nn

from torch_conform.locations import RECORDINGS

TRAINED_TOKENS, PROMPT_TOKENS = 128, 300


def built(make):
    """Without the calls that start the weights, which a checkpoint would replace."""
    with torch.utils._python_dispatch._disable_current_modes(), torch.device("meta"):
        return make()


def transformer(kind, dtype=torch.bfloat16, **sizes):
    import transformers

    model = getattr(transformers, kind)
    return built(lambda: model._from_config(model.config_class(**sizes), dtype=dtype))


def numbers(*shape, dtype=torch.int64):
    return torch.empty(shape, dtype=dtype, device="meta")


def train(model, **inputs):
    model.train()(**inputs).loss.backward()


def decoder(kind, tokens=TRAINED_TOKENS, prompt=PROMPT_TOKENS, **sizes):
    """One training step, and then a prompt and one token after it."""
    model = transformer(kind, **sizes)
    train(model, input_ids=numbers(1, tokens), labels=numbers(1, tokens), use_cache=True)
    with torch.no_grad():
        first = model.eval()(numbers(1, prompt), use_cache=True, logits_to_keep=1)
        cache = first.get("cache_params", first.get("past_key_values"))
        model(numbers(1, 1), use_cache=True, cache=cache).logits.argmax(-1)


def llama_3_8b():
    decoder(
        "LlamaForCausalLM",
        vocab_size=128256,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
    )


def gemma_2_2b():
    decoder("Gemma2ForCausalLM", attn_implementation="eager")  # which alone caps the scores


def qwen3_30b_a3b():
    decoder(
        "Qwen3MoeForCausalLM",
        num_hidden_layers=48,
        head_dim=128,
        experts_implementation="grouped_mm",
    )


def olmoe_1b_7b():
    decoder("OlmoeForCausalLM", intermediate_size=1024, experts_implementation="grouped_mm")


def mamba_130m():
    decoder("MambaForCausalLM", tokens=32, prompt=32, num_hidden_layers=24)


def bert_base():
    model = transformer("BertForMaskedLM", torch.float32)
    train(model, input_ids=numbers(4, 128), labels=numbers(4, 128))


def t5_base():
    sizes = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
    model = transformer("T5ForConditionalGeneration", **sizes)
    target = numbers(2, 64)
    train(model, input_ids=numbers(2, 256), decoder_input_ids=target, labels=target)


def whisper_small():
    sizes = {"layers": 12, "attention_heads": 12, "ffn_dim": 3072}
    sizes = {f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()}
    model = transformer("WhisperForConditionalGeneration", torch.float16, d_model=768, **sizes)
    with torch.no_grad():
        sound = numbers(1, 80, 3000, dtype=torch.float16)
        first = model.eval()(sound, decoder_input_ids=numbers(1, 4))
        heard = (first.encoder_last_hidden_state,)
        cache = first.past_key_values
        model(encoder_outputs=heard, decoder_input_ids=numbers(1, 1), cache=cache)


def classify_images(kind, dtype):
    model = transformer(kind, dtype, num_labels=1000)
    train(model, pixel_values=numbers(4, 3, 224, 224, dtype=dtype), labels=numbers(4))


def stable_diffusion_1_5():
    from diffusers import UNet2DConditionModel

    model = built(lambda: UNet2DConditionModel(cross_attention_dim=768).half())
    latents, text = (
        numbers(*shape, dtype=torch.float16) for shape in ((2, 4, 64, 64), (2, 77, 768))
    )
    with torch.no_grad():
        model.eval()(latents, numbers(2), text)


def dlrm():
    """With the widths and the 26 tables of its benchmark on Criteo's Kaggle data."""
    rows = [1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194]
    rows += [27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572]

    def layers(*widths):
        return nn.Sequential(
            *(m for pair in pairwise(widths) for m in (nn.Linear(*pair), nn.ReLU()))
        )

    tables = built(lambda: [nn.EmbeddingBag(count, 16, mode="sum") for count in rows])
    bottom, top = built(lambda: (layers(13, 512, 256, 64, 16), layers(367, 512, 256, 1)[:-1]))
    dense = bottom(numbers(128, 13, dtype=torch.float32))
    features = torch.stack([dense, *(table(numbers(128), numbers(128)) for table in tables)], 1)
    pairs = (features @ features.mT)[:, numbers(351), numbers(351)]
    clicks = top(torch.cat([dense, pairs], 1)).sigmoid()
    nn.functional.binary_cross_entropy(clicks, numbers(128, 1, dtype=torch.float32)).backward()


MODELS = {
    "llama-3-8b": llama_3_8b,
    "gemma-2-2b": gemma_2_2b,
    "qwen3-30b-a3b": qwen3_30b_a3b,
    "olmoe-1b-7b": olmoe_1b_7b,
    "mamba-130m": mamba_130m,
    "bert-base": bert_base,
    "t5-base": t5_base,
    "whisper-small": whisper_small,
    "vit-base": lambda: classify_images("ViTForImageClassification", torch.bfloat16),
    "resnet-50": lambda: classify_images("ResNetForImageClassification", torch.float32),
    "stable-diffusion-1.5": stable_diffusion_1_5,
    "dlrm": dlrm,
}

if __name__ == "__main__" and sys.argv[1:2] == ["--run"]:
    MODELS[sys.argv[2]]()
elif __name__ == "__main__":
    RECORDINGS.mkdir(exist_ok=True)
    for name in sys.argv[1:] or MODELS:
        record = ["-m", "torch_conform", "record", f"--out={RECORDINGS / name}.jsonl"]
        subprocess.run(
            [sys.executable, *record, "--", sys.executable, __file__, "--run", name], check=True
        )
