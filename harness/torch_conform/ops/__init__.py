"""What is known about each operator: one `OpSpec`, defined in the module of its family."""

from torch_conform.ops import (
    attention,
    elementwise,
    kernels,
    layers,
    linalg,
    lists,
    low_precision,
    movement,
    products,
    recurrent,
    reductions,
)
