"""How a call of an operator is described: its arguments, their values and their layouts."""

from torch_conform.calls.data import Call, Form, Gradient, UncheckableError, Verbatim, call
from torch_conform.calls.layouts import Placement, TensorSpec, storage_of
from torch_conform.calls.tensors import (
    CPU,
    agree,
    describe_tensor,
    fetch,
    identical,
    is_inexact,
    leaves,
    map_leaves,
    map_tensors,
    poison,
    wide_dtype,
    widened,
)
