"""LayerNorm over short rows: y, dx, dw and db, under every config that tuning could choose."""

import torch

from torch_conform import (
    Layout,
    TestCase,
    assert_equal,
    case,
    kernels,
    parametrize,
    randn,
    reference,
    requires,
    run_tests,
)
from torch_conform.kernels.layer_norm.configs import (
    ROW_CONFIGS,
    TILE_CONFIGS,
    RowConfig,
    TileConfig,
)
from torch_conform.kernels.triton_versions import launches_of
from torch_conform.testing.checks import to_device
from torch_conform.workloads.triton_cases import (
    COMPILED,
    FULL,
    STANDARD,
    TRITON_FLOATS,
    standard,
    whole_numbers,
)

pytestmark = requires("triton")

# Tuning takes seconds for each shape, so a test that is not about tuning names its configs.
FIXED = {"rows": RowConfig(rows=32, warps=4), "tile": TileConfig(rows=32, columns=32)}
EVERY_ROW_CONFIG = {c.name: c if c.warps == 4 else case(c, COMPILED) for c in ROW_CONFIGS}
EVERY_TILE_CONFIG = {config.name: config for config in TILE_CONFIGS}


def formula(x, weight, bias, dy, eps, dtype):
    deviation = x - x.mean(-1, keepdim=True)
    scale = ((deviation * deviation).mean(-1, keepdim=True) + eps).rsqrt()
    normalized, weighted = deviation * scale, dy * weight
    slope = (weighted * normalized).mean(-1, keepdim=True)
    results = {
        "y": normalized * weight + bias,
        "dx": (weighted - weighted.mean(-1, keepdim=True) - normalized * slope) * scale,
        "dw": (dy * normalized).reshape(-1, len(weight)).sum(0),
        "db": dy.reshape(-1, len(weight)).sum(0),
    }
    return {name: result.to(dtype) for name, result in results.items()}


def run(x, weight, bias, dy, eps=1e-5, **configs):
    inputs = [tensor.detach().requires_grad_() for tensor in (x, weight, bias)]
    y = kernels.layer_norm.function.layer_norm(*inputs, eps, **(FIXED | configs))
    return dict(zip(("y", "dx", "dw", "db"), (y, *torch.autograd.grad(y, inputs, dy)), strict=True))


def check(x, x_layout=Layout.CONTIGUOUS, dy_layout=Layout.CONTIGUOUS, eps=1e-5, **configs):
    weight, bias = randn(2, x.shape[-1], dtype=x.dtype)
    dy = randn(*x.shape, dtype=x.dtype)
    placed = to_device(x, x_layout), *to_device((weight, bias)), to_device(dy, dy_layout)
    expected = reference(formula, x, weight, bias, dy, eps, x.dtype, precision=torch.float32)
    assert_equal(run(*placed, eps, **configs), expected)


class TestLayerNorm(TestCase):
    @parametrize(dtype=TRITON_FLOATS)
    def test_forward_and_backward(self, dtype):
        check(randn(2, 32, 64, dtype=dtype))

    @parametrize(width=[48, *standard(1, 3, 31, 33, 100, 255)])
    def test_padding_lanes_stay_out_of_the_variance(self, width):
        check(randn(32, width, mean=3))

    @parametrize(height=[96, *standard(0, 1, 31, 33, 161), case(70_001, COMPILED, FULL)])
    def test_any_count_of_partial_sums(self, height):
        check(randn(height, 64))

    @parametrize(layout=[Layout.TRANSPOSED, *standard(Layout.STEPPED, Layout.OFFSET)])
    def test_dy_is_read_by_its_strides(self, layout):
        check(randn(32, 48), dy_layout=layout)

    @STANDARD
    def test_dy_expanded_from_one_row(self):
        x, (weight, bias, row) = randn(32, 48), randn(3, 48)
        actual = run(*to_device((x, weight, bias)), row.to(self.device).expand(32, 48))
        self.assertEqual(
            actual, reference(formula, x, weight, bias, row.expand(32, 48), 1e-5, x.dtype)
        )

    @parametrize(
        layout=standard(Layout.TRANSPOSED, Layout.STEPPED, Layout.CHANNELS_LAST),
        shape=[(3, 7, 48), (2, 3, 5, 48), (2, 3, 2, 3, 48)],
    )
    def test_x_is_read_by_its_strides(self, layout, shape):
        check(randn(*shape), x_layout=layout)

    def test_a_4d_input_is_not_copied(self):
        x = to_device(randn(2, 3, 5, 48), Layout.CHANNELS_LAST)
        with launches_of(kernels.layer_norm.function.forward, "fn") as launches:
            kernels.layer_norm.function.layer_norm(x, *to_device(randn(2, 48)), **FIXED)
        self.assertEqual([xs.stride() for xs, *_ in launches], [x.stride()])

    @STANDARD
    @parametrize(
        spread={
            "tiny": (0, 1e-4, 1e-5),
            "tiny_without_eps": (0, 1e-4, 0.0),
            "far_from_0": (100, 1, 1e-5),
        }
    )
    def test_spread(self, spread):
        mean, std, eps = spread
        check(randn(33, 48, mean=mean, std=std), eps=eps)

    @STANDARD
    def test_the_widest_row(self):
        check(randn(3, 4096), rows=RowConfig(rows=1, warps=8))

    @parametrize(
        refusal={
            "short_weight": (lambda x, w: (x, w[1:], w), "not one row of x"),
            "short_bias": (lambda x, w: (x, w, w[1:]), "not one row of x"),
            "empty_row": (lambda x, w: (x[:, :0], w[:0], w[:0]), "1 to 4096 elements, not 0"),
            "wide_row": (lambda x, w: (x, w, w), "1 to 4096 elements, not 4097"),
            "too_many_rows": (lambda x, w: (w[:1].expand(2**31, 1), w[:1], w[:1]), "more than 2"),
            "devices": (lambda x, w: (x, w.to("meta"), w), "weight is on meta"),
            "integers": (lambda x, w: (x.view(torch.int32), w, w), "x must be float"),
        }
    )
    def test_refuses(self, refusal):
        spoil, message = refusal
        with self.assertRaisesRegex((TypeError, ValueError), message):
            kernels.layer_norm.function.layer_norm(
                *spoil(*to_device((randn(2, 4097), randn(4097))))
            )


@STANDARD
class TestLayerNormConfigs(TestCase):
    @parametrize(config=EVERY_ROW_CONFIG, shape=[(67, 48), case((70_000, 16), COMPILED, FULL)])
    def test_every_row_config(self, config, shape):
        check(randn(*shape, mean=3), rows=config)

    @FULL
    @COMPILED
    @parametrize(config={c.name: c for c in ROW_CONFIGS if c.rows <= 4 * c.warps})
    def test_every_row_config_that_is_tried_on_256_columns(self, config):
        check(randn(128, 256), rows=config)

    @parametrize(config=EVERY_TILE_CONFIG, height=[96, case(19_211, COMPILED)])
    def test_every_tile_config(self, config, height):
        """The taller input has more partial sums than any tile has rows."""
        check(randn(height, 20), tile=config)

    @FULL
    @COMPILED
    def test_every_row_counts_once_in_db(self):
        x, dy = randn(300_007, 64), whole_numbers(300_007, 64)
        actual = run(*to_device((x, randn(64), randn(64), dy)))
        self.assertEqual(actual["db"], dy.sum(0), exact=True)

    def test_the_tuned_configs(self):
        """Tuning runs each kernel many times over the same outputs, which must do no harm."""
        tuned = kernels.layer_norm.function
        check(randn(2, 300), rows=None, tile=None)
        for kernel in (tuned.forward, tuned.backward):
            self.assertIn((2, 300), [key[:2] for key in kernel.cache])

    @COMPILED
    def test_repeated_launches(self):
        """They skip Triton's look-ups, and must still follow each tensor's place and layout."""
        for layout in (Layout.CONTIGUOUS, Layout.CONTIGUOUS, Layout.OFFSET, Layout.OFFSET):
            check(randn(2, 300), layout, layout, rows=None, tile=None)


if __name__ == "__main__":
    run_tests()
