"""Arithmetic on `tl.arange`, about which a compiler reasons instead of computing.

It tracks which lanes are consecutive, equal or aligned, and then computes or loads only some.
"""

import itertools

from torch import (
    float32,
)

from torch_conform import case, parametrize, run_tests
from torch_conform.triton_suite.calls import kernel_call
from torch_conform.triton_suite.checks import try_kernels
from torch_conform.triton_suite.plan import (
    COMPILED,
    FULL,
    MARKS,
    about,
)
from torch_conform.triton_suite.values import (
    varied,
)

pytestmark = MARKS
#: They rise, fall, repeat and skip, and pass zero at aligned and unaligned places.
INDICES = {
    "rising": "i",
    "through_zero": "i - 64",
    "through_zero_unaligned": "i - 61",
    "from_an_argument": "i + n",
    "falling": "64 - i",
    "skipping": "i * 4 - 256",
    "repeating": "i // 4 - 8",
    "wrapping": "(i + 96).to(tl.int8).to(tl.int32)",
}
OPERATIONS = {
    "tensor.floordiv": ["j // 2", "j // 32", "j // 6", "j // -8", "j // d"],
    "tensor.mod": ["j % 2", "j % 32", "j % 6", "j % -8", "j % d"],
    "tensor.rshift": ["j >> 1", "j >> 5", "(j << 2) >> 3", "(j.to(tl.uint32) >> 26).to(tl.int32)"],
    "tensor.and": ["j & 31", "j & -8", "(j & 15) | 4", "(j ^ 5) & -2"],
    "tl.minimum": ["tl.minimum(j, 16)", "tl.maximum(j, -16)", "tl.minimum(j, d) + tl.abs(j)"],
    "tl.where": [f"tl.where(j {symbol} 16, j, -1)" for symbol in ("<", "<=", ">", ">=", "==")],
}


@parametrize(
    function=about(OPERATIONS),
    index=INDICES,
    # With one warp, each thread has several lanes.
    options=[case({"num_warps": 1}, id="num_warps=1"), case({}, COMPILED, FULL, id="default")],
)
def test_index_arithmetic(function, index, options):
    """Each result is stored, and is the offset and the mask of a load."""
    uses = {"as values": "{}", "as offsets": "tl.load(X + 1024 + ({0}), ({0}) > -3, 9)"}
    calls = []
    for (name, use), n in itertools.product(
        uses.items(), (-48, 32) if "n" in index.split() else [0]
    ):
        results = ", ".join(map(use.format, OPERATIONS[function]))
        text = f"i = tl.arange(0, 128)\nj = {index}\n{results}"
        calls.append(
            kernel_call(text, f"{name}, n={n}", X=varied(float32, 2048), n=n, d=16, options=options)
        )
    try_kernels(function, calls)


if __name__ == "__main__":
    run_tests()
