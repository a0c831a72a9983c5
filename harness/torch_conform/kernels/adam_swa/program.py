"""One step of Adam, the weight average and the cast, on many tensors in one launch.

The kernel has no tensor arguments to step. It finds them in tables, with a row for each tensor:

    tensors   the addresses of the master weights, the two moments, the average, the compute
              weights and the gradient (0 if there is none); then the number of elements
    factors   the two bias corrections; the weight of this step in the average

`blocks` has a row for each program: its tensor, and its first element there. Settings come in a
tensor because Triton would round a Python float to float32, even for a float64 state.
"""

import triton
import triton.language as tl


@triton.jit
def _pointer(entry: tl.tensor, DTYPE: tl.constexpr, ALIGNED: tl.constexpr) -> tl.tensor:
    pointer = tl.load(entry).to(tl.pointer_type(DTYPE))
    if ALIGNED:
        pointer = tl.multiple_of(pointer, 16)
    return pointer


@triton.jit
def _update(
    tensor: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    factors: tl.tensor,
    settings: tl.tensor,
    clip_scale: tl.tensor,
    MODE: tl.constexpr,
    COMPUTE: tl.constexpr,
    STATE: tl.constexpr,
    ALIGNED: tl.constexpr,
) -> None:
    master = _pointer(tensor, STATE, ALIGNED) + offsets
    moment1 = _pointer(tensor + 1, STATE, ALIGNED) + offsets
    moment2 = _pointer(tensor + 2, STATE, ALIGNED) + offsets
    average = _pointer(tensor + 3, STATE, ALIGNED) + offsets
    compute = _pointer(tensor + 4, COMPUTE, ALIGNED) + offsets
    gradient = _pointer(tensor + 5, COMPUTE, ALIGNED) + offsets
    lr, eps, decay = tl.load(settings), tl.load(settings + 1), tl.load(settings + 2)
    beta1, rest1 = tl.load(settings + 3), tl.load(settings + 4)
    beta2, rest2 = tl.load(settings + 5), tl.load(settings + 6)
    c1, c2, share = tl.load(factors), tl.load(factors + 1), tl.load(factors + 2)

    p = tl.load(master, mask=inside).to(lr.dtype)
    m = tl.load(moment1, mask=inside).to(lr.dtype)
    v = tl.load(moment2, mask=inside).to(lr.dtype)
    s = tl.load(average, mask=inside).to(lr.dtype)
    g = tl.load(gradient, mask=inside).to(lr.dtype) * tl.load(clip_scale)

    if MODE != "apex_adamw":
        g += decay * p
    m = beta1 * m + rest1 * g
    v = beta2 * v + rest2 * (g * g)
    if MODE == "pytorch_adam":
        p -= (lr / c1) * (m / (tl.sqrt(v) / tl.sqrt(c2) + eps))
    else:
        direction = (m / c1) / (tl.sqrt(v / c2) + eps)
        if MODE == "apex_adamw":
            direction += decay * p
        p -= lr * direction
    # The average and the compute weights follow the master weights as those are stored.
    p = p.to(STATE).to(lr.dtype)
    s = tl.where(share == 1, p, s + share * (p - s))

    tl.store(master, p, mask=inside)
    tl.store(moment1, m, mask=inside)
    tl.store(moment2, v, mask=inside)
    tl.store(average, s, mask=inside)
    if compute.dtype.element_ty == tl.bfloat16:
        p = p.to(tl.float32)  # as torch does; Triton 3.2 aborts on a direct cast from float64
    tl.store(compute, p, mask=inside)


@triton.jit
def adam_swa(
    blocks: tl.tensor,
    tensors: tl.tensor,
    factors: tl.tensor,
    settings: tl.tensor,
    clip_scale: tl.tensor,
    MODE: tl.constexpr,
    COMPUTE: tl.constexpr,
    STATE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.load(blocks + 2 * tl.program_id(0))
    start = tl.load(blocks + 2 * tl.program_id(0) + 1)
    tensor = tensors + 7 * index
    factors += 3 * index
    size = tl.load(tensor + 6)
    address_bits = tl.load(tensor)
    for column in tl.static_range(1, 6):
        address_bits |= tl.load(tensor + column)

    if tl.load(tensor + 5) != 0:
        offsets = tl.multiple_of(start, BLOCK) + tl.arange(0, BLOCK)
        # The compiler cannot see through a table, so it must be told when vector loads are safe.
        if (address_bits % 16 == 0) & (start + BLOCK <= size):
            _update(
                tensor, offsets, None, factors, settings, clip_scale, MODE, COMPUTE, STATE, True
            )
        else:
            tail = offsets < size
            _update(
                tensor, offsets, tail, factors, settings, clip_scale, MODE, COMPUTE, STATE, False
            )
