"""Indexing, copies, casts and factories."""

import torch

from torch_conform.operators import values
from torch_conform.operators.calls import call
from torch_conform.operators.families.family import Family, Recipe


def _scattered(how: str) -> list[Recipe]:
    return [lambda t, n=9: call(t(n), 0, t.thrice(n), t(3 * n), how)]


def _padded(mode: str) -> list[Recipe]:
    return [
        lambda t, b=2, c=3, n=9: call(t(b, c, n + 2), (2, 1), mode),
        lambda t, c=3, h=4, w=3: call(t(1, c, h + 1, w + 1), (1, 0, 1, 1), mode),
        lambda t, d=4: call(t(1, 2, d + 1, 2, 2), (1, 0, 0, 1, 1, 1), mode),
    ]


def _with_empty_bags(mode: str) -> Recipe:
    starts = torch.tensor([0, 0, 4, 4, 9], dtype=torch.int32)
    return lambda t: call(t(9, 7), t.positions(9).flip(0).int(), offsets=starts, mode=mode)


_REDUCTIONS = ("amax", "amin", "mean", "prod", "sum")

INDEXING = Family(
    styles=(values.up_to_a_hundred,),
    recipes={
        "index_select": [
            lambda t, n=9, width=7: call(t(n, width), 0, t.index(n, 5)),
            lambda t, n=9: call(t(2, n), 1, t.shuffled(n)),
        ],
        "gather": [
            lambda t, rows=5, n=9: call(t(rows, n), 1, t.index(n, rows, n)),
            lambda t: call(t(2, 3, 4, 5), 1, t.index(3, 2, 2, 3, 5)),
        ],
        "take_along_dim": [lambda t, rows=5, n=9: call(t(rows, n), t.index(n, rows, n), 1)],
        "take": [lambda t, n=9: call(t(n, 2), t.index(2 * n, n))],
        "__getitem__": [
            lambda t, n=9, width=7: call(t(n, width), (t.index(n, n) - n,)),
            lambda t, n=9: call(t(n, 2), (t.mask(n),)),
            lambda t: call(t(4, 5, 6), (t.index(4, 7), slice(None), t.index(6, 7))),
        ],
        "index_put": [
            lambda t, n=9, width=7: call(t(n, width), (t.shuffled(n),), t(n, width)),
            lambda t, n=9: call(t(n), (t.thrice(n),), t(3 * n), accumulate=True),
        ],
        "put": [lambda t, n=9: call(t(n, 2), t.shuffled(2 * n)[:n].clone(), t(n))],
        "index_add": [
            lambda t, n=9, width=7: call(t(n, width), 0, t.shuffled(n), t(n, width)),
            lambda t, n=9: call(t(n), 0, t.thrice(n), t(3 * n), alpha=t.number(2.5)),
        ],
        "index_copy": [lambda t, n=9, width=7: call(t(n, width), 0, t.shuffled(n), t(n, width))],
        "index_fill": [lambda t, n=9, width=7: call(t(n, width), 0, t.index(n, 3), t.number(2.5))],
        "scatter": [
            lambda t, rows=5, n=9: call(t(rows, n), 1, t.shuffled(n).repeat(rows, 1), t(rows, n)),
            lambda t: call(t(5, 9), 0, t.index(5, 2, 8), t.number(2.5)),
        ],
        "scatter_add": [
            lambda t, rows=5, n=9: call(t(rows, n), 1, t.index(n, rows, n), t(rows, n))
        ],
        **{f"scatter_reduce.{how}": _scattered(how) for how in _REDUCTIONS},
        **{f"index_reduce.{how}": _scattered(how) for how in _REDUCTIONS[:-1]},
        "F.max_unpool2d": [
            lambda t, c=3, n=9: call(t(1, c, 1, n), t.shuffled(4 * n)[:n].repeat(1, c, 1, 1), 2)
        ],
        "F.max_unpool3d": [
            lambda t, c=3, n=9: call(
                t(1, c, 1, 1, n), t.shuffled(8 * n)[:n].repeat(1, c, 1, 1, 1), 2
            )
        ],
        "nonzero_static": [lambda t, rows=5, n=37: call(t.sparse(rows, n), size=rows * n)],
        "masked_select": [lambda t, rows=5, n=37: call(t(rows, n), t.mask(rows, n))],
        "masked_scatter": [lambda t, rows=5, n=37: call(t(rows, n), t.mask(rows, n), t(rows * n))],
        "argwhere nonzero": [lambda t, rows=5, n=37: call(t.sparse(rows, n))],
        "repeat_interleave": [lambda t, n=9: call(t(n, 2), t.index(3, n), 0)],
        "F.embedding": [
            lambda t, n=9, width=7: call(t(n, width), t.index(n, 2, 3)),
            lambda t, n=9: call(t(n, 2), t.thrice(n), padding_idx=0),
        ],
        "F.embedding_bag": [
            lambda t, n=9, width=7: call(t(n, width), t.index(n, 2, 3), mode="mean"),
            lambda t, n=9: call(t(n, 2), t.shuffled(n).view(1, n), mode="sum"),
            *map(_with_empty_bags, ("max", "mean", "sum")),
        ],
        "F.one_hot": [lambda t, n=9, classes=7: call(t.index(classes, n), classes)],
    },
)

COPY = Family(
    styles=(values.every_magnitude,),
    recipes={
        "copy_": [
            lambda t, rows=5, n=37: call(t(rows, n), t(rows, n)),
            lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5)),
            lambda t: call(t(2, 3, 4, 5), t(3, 1, 5)),
            lambda t: call(t(5, 37), t()),
        ],
        "clone contiguous flatten ones_like zero_ zeros_like": [
            lambda t, rows=5, n=37: call(t(rows, n)),
            lambda t: call(t(2, 3, 4, 5)),
        ],
        "full_like": [lambda t, rows=5, n=37: call(t(rows, n), t.number(2.5))],
        "cat": [
            lambda t, rows=5, n=37: call([t(rows, n), t(rows, 3), t(rows, n)], 1),
            lambda t, n=5: call([t(2, 3), t(n, 3)], 0),
            lambda t: call([t(2, 3, 4, 5), t(2, 1, 4, 5)], 1),
            lambda t: call([t(2) for _ in range(130)]),
            lambda t: call([t(3, 4)]),
        ],
        "stack": [
            lambda t, rows=5, n=37: call([t(rows, n), t(rows, n)], 1),
            lambda t: call([t(3, 4)]),
        ],
        "flip": [
            lambda t, rows=5, n=37: call(t(rows, n), (1,)),
            lambda t, n=37, columns=5: call(t(n, columns), (0,)),
            lambda t: call(t(2, 3, 4, 5), (1, 3)),
        ],
        "roll": [
            lambda t, rows=5, n=37: call(t(rows, n), (1, -3), (0, 1)),
            lambda t: call(t(3, 4), 0, 1),
        ],
        "repeat tile": [
            lambda t, rows=5, n=37: call(t(rows, n), (2, 1)),
            lambda t: call(t(3, 4), (1, 1)),
        ],
        "tril triu": [
            lambda t, rows=5, n=37: call(t(rows, n), n - rows),
            lambda t, b=3: call(t(b, 2, 3), 1),
            lambda t: call(t(2, 3, 4, 5)),
        ],
        "t_copy": [lambda t, rows=5, n=37: call(t(rows, n))],
        "narrow_copy": [lambda t, rows=5, n=37: call(t(rows, n + 1), 1, 1, n)],
        "slice_scatter": [
            lambda t, rows=5, n=9: call(t(rows, 2 * n + 1), t(rows, n), 1, 1, None, 2)
        ],
        "select_scatter": [lambda t, rows=5, n=9: call(t(rows, 3, n), t(rows, n), 1, -1)],
        "diagonal_scatter": [lambda t, b=3: call(t(b, 2, 3), t(b, 2), 1, 1, 2)],
        "diag": [lambda t, n=37: call(t(n, 3), 1 - n), lambda t: call(t(37), 2)],
        "block_diag": [lambda t, rows=5, n=9: call(t(2, 3), t(rows, n))],
        "rot90": [lambda t, rows=5, n=37: call(t(rows, n))],
        "permute_copy": [lambda t, b=2, rows=5, n=37: call(t(b, rows, n), (2, 0, 1))],
        "split_with_sizes_copy": [lambda t, rows=5, n=37: call(t(rows, n + 3), (n, 3), 1)],
        "unfold_copy": [lambda t, rows=5, n=37: call(t(rows, n + 2), 1, 2, 1)],
        "diag_embed": [lambda t, rows=5: call(t(rows, 2))],
        "constant_pad_nd": [
            lambda t, rows=5, n=37: call(t(rows, n), (1, 2), t.number(2.5)),
            lambda t: call(t(3, 4), (0, 0)),
        ],
        "F.pad.constant": [lambda t, rows=5, n=37: call(t(rows, n), (2, 1, 0, 1))],
        **{f"F.pad.{mode}": _padded(mode) for mode in ("circular", "reflect", "replicate")},
        "F.pixel_shuffle": [lambda t, b=2, c=3, w=5: call(t(b, 4 * c, 1, w), 2)],
        "F.pixel_unshuffle": [lambda t, b=2, c=3, w=5: call(t(b, c, 2, 2 * w), 2)],
        "F.channel_shuffle": [lambda t, b=2, c=3, w=5: call(t(b, 2 * c, 2, w), 2)],
        "F.unfold": [lambda t, b=2, c=3, h=2, w=5: call(t(b, c, h + 1, w + 1), 2)],
    },
)

FACTORY = Family(
    recipes={
        "arange": [
            lambda t, n=37: call(n, **t.options),
            lambda t, n=37: call(-n, 2 * n, 3, **t.options),
            lambda t: call(far := values.far_integer(t.dtype), far + 37, **t.options),
        ],
        "linspace": [lambda t, n=37: call(1, n, n, **t.options)],
        "logspace": [lambda t, n=37: call(-2, 2, n, **t.options)],
        "tril_indices triu_indices": [
            lambda t, rows=5, n=37: call(rows, n, n - rows, **t.options),
        ],
        "new_full": [lambda t, rows=5, n=37: call(t(2), (rows, n), t.number(2.5))],
        "ones zeros": [lambda t, rows=5, n=37: call((rows, n), **t.options)],
        "full": [lambda t, rows=5, n=37: call((rows, n), t.number(2.5), **t.options)],
        "scalar_tensor": [lambda t: call(t.number(2.5), **t.options)],
        "eye": [lambda t, rows=5, n=37: call(rows, n, **t.options)],
    },
)
