"""Pooling, resampling, normalisation and losses."""

from typing import Any

from torch_conform.operators import values
from torch_conform.operators.calls import Call, call
from torch_conform.operators.families.family import NAN, Family, Recipe
from torch_conform.operators.values import Domain, Draw


def _signal(*args: Any, **kwargs: Any) -> Recipe:
    return lambda t, b=2, c=3, n=9: call(t(b, c, n + 2), *args, **kwargs)


def _image(*args: Any, **kwargs: Any) -> Recipe:
    return lambda t, b=2, c=3, h=5, w=6: call(t(b, c, h + 1, w + 1), *args, **kwargs)


def _volume(*args: Any, **kwargs: Any) -> Recipe:
    return lambda t, c=3, d=4, h=2, w=3: call(t(1, c, d + 1, h + 1, w + 1), *args, **kwargs)


def _unchanged(mode: str) -> Recipe:
    return lambda t: call(t(2, 3, 4, 5), size=(4, 5), mode=mode)


def _nearest(mode: str) -> list[Recipe]:
    """Each number of dimensions has a kernel of its own."""
    doubled = (shape(scale_factor=2.0, mode=mode) for shape in (_signal, _image, _volume))
    return [*doubled, _unchanged(mode)]


POOLING = Family(
    styles=(values.negative, values.huge, values.halves),
    recipes={
        "F.avg_pool1d F.max_pool1d": [_signal(3, 2, 1)],
        "F.avg_pool2d": [
            _image(2, 2, 1),
            _image(3, 2, 1),
            lambda t: call(t(2, 3, 8, 9), 3, 2, 1, ceil_mode=True, count_include_pad=False),
            lambda t: call(t(1, 2, 64, 64), 64),
            lambda t: call(t(2, 3, 8, 9), 2, divisor_override=3),
        ],
        "F.max_pool2d": [
            _image(2, 2, 1),
            _image(3, 2, 1),
            lambda t: call(t(2, 3, 8, 9), 3, 2, 1, ceil_mode=True, return_indices=True),
        ],
        "F.avg_pool3d": [_volume(2), lambda t: call(t(1, 2, 4, 4, 5), 2, divisor_override=3)],
        "F.max_pool3d": [_volume(2)],
        "F.adaptive_avg_pool1d F.adaptive_max_pool1d": [_signal(2)],
        "F.adaptive_avg_pool2d F.adaptive_max_pool2d": [
            _image((2, 2)),
            lambda t: call(t(1, 2, 64, 64), 1),
            lambda t: call(t(1, 2, 96, 96), 2),
            lambda t: call(t(2, 3, 4, 5), (4, 5)),
        ],
        "F.adaptive_avg_pool3d F.adaptive_max_pool3d": [_volume((2, 1, 2))],
    },
)

# A neighbour with a weight of zero may or may not pass on its NaN.
RESAMPLING = Family(
    styles=(values.tiny, values.wide_spread),
    specials=(),
    recipes={
        **{f"F.interpolate.{mode}": _nearest(mode) for mode in ("nearest", "nearest-exact")},
        "F.interpolate.linear": [_signal(scale_factor=2.0, mode="linear")],
        "F.interpolate.bilinear": [
            _image(scale_factor=(1.0, 2.0), mode="bilinear"),
            _unchanged("bilinear"),
        ],
        "F.interpolate.bicubic": [
            _image(scale_factor=(2.0, 1.0), mode="bicubic"),
            _unchanged("bicubic"),
        ],
        "_upsample_bilinear2d_aa": [
            lambda t, b=2, c=3, w=6: call(t(b, c, 2, 2 * w), (1, w), False),
        ],
        "grid_sampler_3d": [
            lambda t, b=2, c=3, n=9: call(
                t(b, c, 2, 2, 2), t.between(-1, 1, b, 1, 1, n, 3, constant=True), 0, 0, False
            )
        ],
        "F.interpolate.trilinear": [
            lambda t, c=3: call(t(1, c, 1, 1, 2), scale_factor=(1.0, 1.0, 2.0), mode="trilinear"),
            lambda t: call(t(2, 3, 4, 5, 6), scale_factor=2.0, mode="trilinear"),
        ],
        "F.grid_sample": [
            lambda t, b=2, c=3, n=9: call(
                t(b, c, 2, 2), t.between(-1, 1, b, 1, n, 2, constant=True), align_corners=False
            )
        ],
    },
)


def _statistics(t: Draw, channels: int) -> list[Any]:
    return [t.between(0.5, 2, channels, constant=True) for _ in ("mean", "variance")]


def _batch_norm(t: Draw, *shape: int, training: bool) -> Call:
    c = shape[1]
    return call(
        t(*shape), *_statistics(t, c), t(c), t(c), training=training, momentum=0.25, eps=1e-5
    )


NORMALISATION = Family(
    styles=(values.large_mean, values.small_spread, values.wide_spread, values.tiny, values.huge),
    long_styles=(values.one_sign, values.large_mean),
    specials=NAN,
    recipes={
        "F.layer_norm": [
            lambda t, rows=5, n=37: call(t(rows, n), (n,), t(n), t(n)),
            lambda t: call(t(2, 3, 4, 8), (4, 8), eps=1e-12),
        ],
        "native_layer_norm": [lambda t, rows=5, n=37: call(t(rows, n), (n,), t(n), t(n), 1e-5)],
        "F.rms_norm": [lambda t, rows=5, n=37: call(t(rows, n), (n,), t(n), eps=1e-6)],
        "F.group_norm": [
            lambda t, b=2, c=3, n=9: call(t(b, 2 * c, n + 1), 2, t(2 * c), t(2 * c)),
            lambda t: call(t(2, 6, 4, 5), 3, t(6), t(6), eps=1e-5),
            lambda t: call(t(2, 6, 3, 2, 5), 2, t(6), t(6)),
        ],
        "F.batch_norm": [
            lambda t, b=2, c=3, n=9: _batch_norm(t, b, c, n + 2, training=True),
            lambda t, b=5, c=7: _batch_norm(t, b, c, training=False),
            lambda t: _batch_norm(t, 4, 8, 5, 6, training=True),
            lambda t: _batch_norm(t, 4, 8, 5, 6, training=False),
            lambda t: _batch_norm(t, 2, 4, 3, 2, 5, training=True),
        ],
        "F.instance_norm": [
            lambda t, b=2, c=3, n=9: call(t(b, c, n + 2), weight=t(c), bias=t(c), eps=1e-5),
            lambda t: call(t(2, 3, 4, 5), *_statistics(t, 3)),
        ],
        "F.local_response_norm": [lambda t, b=2, c=5, n=9: call(t(b, c, n), 3)],
        "F.normalize": [lambda t, rows=5, n=37: call(t(rows, n))],
        "renorm": [lambda t, rows=5, n=37: call(t(rows, n), 2, 0, 1.0)],
    },
)

SOFTMAX = Family(
    styles=(values.large_mean, values.wide_spread, values.negative, values.tiny, values.huge),
    long_styles=(values.one_sign,),
    recipes={
        "F.softmin log_softmax softmax": [
            lambda t, rows=5, n=37: call(t(rows, n), 1),
            lambda t, n=37, columns=5: call(t(n, columns), 0),
            lambda t: call(t(2, 3, 4, 5), 1),
        ],
        "torch.ops.aten._safe_softmax.default": [lambda t, rows=5, n=37: call(t(rows, n), 1)],
    },
)


def _of_differences(**kwargs: Any) -> list[Recipe]:
    return [
        lambda t, rows=5, n=37: call(t(rows, n), t(rows, n)),
        lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5), reduction="none", **kwargs),
    ]


LOSS = Family(
    styles=(
        *(values.wide_spread, values.up_to_a_hundred, values.large_mean),
        *(values.tiny, values.halves),
    ),
    long_styles=(values.one_sign,),
    specials=NAN,
    recipes={
        "F.l1_loss F.mse_loss": _of_differences(),
        "F.huber_loss": _of_differences(delta=0.75),
        "F.smooth_l1_loss": _of_differences(beta=0.75),
        "F.cross_entropy F.nll_loss": [
            lambda t, rows=5, classes=37: call(t(rows, classes), t.index(classes, rows)),
            lambda t: call(t(2, 3, 4, 5), t.index(3, 2, 4, 5), ignore_index=1, reduction="none"),
            lambda t: call(
                t(9, 4), t.index(4, 9), t.between(0.5, 2, 4, constant=True), ignore_index=0
            ),
        ],
        "F.binary_cross_entropy": [
            lambda t, n=37: call(t.between(0.05, 0.95, n), t.between(0, 1, n, constant=True))
        ],
        "F.binary_cross_entropy_with_logits": [
            lambda t, rows=5, n=37: call(t(rows, n), t.between(0, 1, rows, n, constant=True))
        ],
        # These two stay clear of defects in torch's own kernels: see docs/findings.md.
        "F.soft_margin_loss": [
            lambda t, n=37: call(t(n, domain=Domain(-10, 10)), t.between(-1, 1, n, constant=True))
        ],
        "F.multi_margin_loss": [
            lambda t, rows=5: call(t(rows + 1, 37), t.index(37, rows + 1)),
            lambda t: call(t(3, 1025), t.index(1025, 3)),
        ],
        "F.multilabel_margin_loss": [
            lambda t, rows=5: call(t(rows + 1, 9), t.shuffled(9).repeat(rows + 1, 1) - 1),
        ],
        "F.poisson_nll_loss": [lambda t, n=37: call(t(n), t.between(0, 4, n, constant=True))],
        "F.kl_div": [lambda t, n=37: call(t(n), t.between(0.05, 1, n), reduction="sum")],
    },
)
