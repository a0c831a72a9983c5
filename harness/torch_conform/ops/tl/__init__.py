"""The meaning of the Triton language, stated in NumPy and torch. Nothing here imports Triton.

A kernel is text. The device runs it with `triton.language` as `tl`, and the reference runs the same
text with these functions in its place. They follow Triton's documentation, and raise
`UndefinedError` where there is no one right answer.
"""

from torch_conform.ops.tl import (
    elementwise,
    libdevice,
    memory,
    philox,
    products,
    reductions,
    shapes,
    statements,
    windows,
)
