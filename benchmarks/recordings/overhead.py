"""How much recording slows a training step: python benchmarks/recordings/overhead.py

A Llama from `transformers` trains on the CPU. The narrower it is, the more its calls' number tells.
"""

import subprocess
import sys
import tempfile
import time

WIDTHS = (64, 512)
STEPS = 40


def seconds_of_steps(width):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=1000, num_hidden_layers=4, **sizes))
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.randint(1000, (4, 64))
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        yield time.perf_counter() - start


def timed(width, *before):
    """The first step, and the quickest of the later ones."""
    command = [*before, sys.executable, __file__, str(width)]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    first, *later = map(float, printed.split())
    return first, min(later)


if __name__ == "__main__" and sys.argv[1:]:
    print(*seconds_of_steps(int(sys.argv[1])))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record = [sys.executable, "-m", "torch_conform", "record", f"--out={folder}/c.jsonl", "--"]
        for width in WIDTHS:
            pairs = zip(("first", "later"), timed(width), timed(width, *record), strict=True)
            for step, plain, recorded in pairs:
                print(f"width {width}, {step} step: {plain:.3f} s, {recorded / plain:.2f} times")
