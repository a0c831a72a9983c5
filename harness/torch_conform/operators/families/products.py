"""Matrix products, convolutions, transforms and solvers."""

from torch_conform.operators import values
from torch_conform.operators.calls import call
from torch_conform.operators.families.family import NAN, Family

_STRAINS = (values.large_mean, values.tiny, values.huge)

MATMUL = Family(
    styles=_STRAINS,
    long_styles=(values.one_sign,),
    recipes={
        "mm": [
            lambda t, m=5, k=19, n=7: call(t(m, k), t(k, n)),
            # Large and aligned enough for a matrix unit, which may have fewer digits.
            lambda t: call(t(128, 128), t(128, 128)),
        ],
        "bmm": [
            lambda t, b=3, m=5, k=19, n=7: call(t(b, m, k), t(b, k, n)),
            lambda t: call(t(2, 64, 64), t(2, 64, 64)),
        ],
        "matmul": [
            lambda t, b=3, m=5, k=19, n=7: call(t(b, m, k), t(k, n)),
            lambda t: call(t(2, 1, 32, 64), t(3, 64, 32)),
        ],
        "addmm": [
            lambda t, m=5, k=19, n=7: call(
                t(m, n), t(m, k), t(k, n), beta=t.number(2.5), alpha=t.number(-1.5)
            ),
            lambda t: call(t(128), t(128, 128), t(128, 128)),
            # With beta=0 the first operand is ignored, NaN and all.
            lambda t: call(t(5, 7), t(5, 19), t(19, 7), beta=0),
        ],
        "baddbmm": [
            lambda t, b=3, m=5, k=19, n=7: call(
                t(b, m, n), t(b, m, k), t(b, k, n), beta=t.number(2.5)
            ),
            lambda t: call(t(2, 64, 64), t(2, 64, 64), t(2, 64, 64), beta=0),
        ],
        "addbmm": [
            lambda t, b=2, m=5, k=19, n=7: call(t(m, n), t(b, m, k), t(b, k, n), beta=t.number(2.5))
        ],
        "mv": [lambda t, m=5, k=37: call(t(m, k), t(k))],
        "addmv": [
            lambda t, m=5, k=37: call(t(m), t(m, k), t(k), beta=t.number(2.5)),
            lambda t: call(t(5), t(5, 37), t(37), beta=0),
        ],
        "dot inner vdot": [lambda t, k=37: call(t(k), t(k))],
        "linalg.vecdot": [lambda t, m=5, k=37: call(t(m, k), t(m, k))],
        "kron outer": [lambda t, m=5, n=37: call(t(m), t(n))],
        "addr": [
            lambda t, m=5, n=37: call(t(m, n), t(m), t(n)),
            lambda t: call(t(5, 7), t(5), t(7), beta=0),
        ],
        "cross linalg.cross": [lambda t, n=37: call(t(n, 3), t(n, 3), dim=1)],
        "tensordot": [lambda t, m=5, k=19, n=7: call(t(m, k, 2), t(k, 2, n))],
        "einsum": [lambda t, m=5, k=19, n=7: call([t(2, m, k), t(2, n, k)], "bmk,bnk->bmn")],
        "F.linear": [
            lambda t, m=5, k=19, n=7: call(t(m, k), t(n, k), t(n)),
            lambda t: call(t(2, 64, 128), t(128, 128)),
        ],
    },
)

# Fast algorithms smear a NaN or an infinity over its neighbours.
CONVOLUTION = Family(
    styles=(values.large_mean, values.huge),
    long_styles=(values.one_sign,),
    specials=(),
    recipes={
        "F.conv1d": [
            lambda t, b=2, cin=3, cout=4, n=9: call(
                t(b, cin, n), t(cout, cin, 3), t(cout), padding=1
            ),
            lambda t: call(t(2, 64, 64), t(64, 64, 3), stride=2, dilation=2),
        ],
        "F.conv2d": [
            lambda t, b=2, cin=3, cout=4, h=5, w=6: call(
                t(b, cin, h, w), t(cout, cin, 2, 2), t(cout), padding=1
            ),
            lambda t, c=4: call(t(1, c, 3, 3), t(c, 1, 2, 2), groups=c),
            lambda t: call(t(2, 32, 12, 12), t(32, 32, 3, 3), padding=1),
            lambda t: call(t(2, 64, 8, 8), t(64, 64, 1, 1), t(64), stride=2),
        ],
        "F.conv3d": [
            lambda t, b=2, cin=3, cout=4, d=4, w=2: call(
                t(b, cin, d, 1, w + 1), t(cout, cin, 1, 1, 2), t(cout)
            ),
            lambda t: call(t(1, 16, 5, 5, 5), t(16, 16, 3, 3, 3), padding=1),
        ],
        "F.conv_transpose1d": [
            lambda t, b=2, cin=3, cout=4, n=9: call(
                t(b, cin, n), t(cin, cout, 3), t(cout), stride=2
            )
        ],
        "F.conv_transpose2d": [
            lambda t, b=2, cin=3, cout=4, w=6: call(t(b, cin, 2, w), t(cin, cout, 2, 2), t(cout)),
            lambda t: call(t(2, 32, 6, 6), t(32, 32, 3, 3), stride=2),
        ],
        "F.conv_transpose3d": [lambda t, cin=3, d=4: call(t(1, cin, d, 2, 2), t(cin, 2, 2, 1, 2))],
    },
)

ATTENTION = Family(
    styles=(values.tiny, values.one_sign),
    specials=(),
    recipes={
        "F.scaled_dot_product_attention": [
            lambda t, b=2, queries=5, keys=7: call(
                t(b, 1, queries, 8), t(b, 1, keys, 8), t(b, 1, keys, 8)
            ),
            lambda t: call(t(2, 2, 67, 32), t(2, 2, 67, 32), t(2, 2, 67, 32), is_causal=True),
        ],
    },
)

DISTANCE = Family(
    styles=(values.large_mean, values.tiny, values.up_to_a_hundred),
    long_styles=(values.one_sign,),
    specials=NAN,
    recipes={
        "F.cosine_similarity F.pairwise_distance": [
            lambda t, rows=5, n=37: call(t(rows, n), t(rows, n))
        ],
        "cdist": [
            lambda t, m=5, k=19, n=7: call(t(m, k), t(n, k), 2.0, "donot_use_mm_for_euclid_dist")
        ],
        "F.pdist": [lambda t, k=19: call(t(5, k))],
    },
)

SPECTRAL = Family(
    styles=(values.tiny, values.large_mean),
    specials=(),
    recipes={
        "fft.fft fft.ifft fft.rfft": [
            lambda t, rows=3, n=16: call(t(rows, n)),
            lambda t: call(t(2, 67)),  # a prime length takes another algorithm
        ],
        "fft.irfft": [lambda t, rows=3: call(t(rows, 3))],
        "fft.fft2 fft.rfft2": [lambda t, b=2: call(t(b, 2, 2)), lambda t: call(t(2, 12, 17))],
    },
)

SOLVER = Family(
    specials=(),
    recipes={
        "cholesky_inverse linalg.cholesky linalg.det linalg.inv linalg.slogdet logdet": [
            lambda t, b=3: call(t.dominant(b, 2)),
            lambda t: call(t.dominant(2, 65)),
        ],
        "linalg.eigvalsh linalg.lu_factor linalg.qr linalg.svdvals": [
            lambda t: call(t.dominant(2, 33))
        ],
        "cholesky_solve triangular_solve": [
            lambda t, b=3, n=4: call(t(b, 2, n), t.dominant(b, 2)),
            lambda t: call(t(65, 3), t.dominant(65)),
        ],
        "linalg.solve": [
            lambda t, b=3, n=4: call(t.dominant(b, 2), t(b, 2, n)),
            lambda t: call(t.dominant(65), t(65, 3)),
        ],
        "linalg.solve_triangular": [
            lambda t, b=3, n=4: call(t.dominant(b, 2), t(b, 2, n), upper=True),
            lambda t: call(t.dominant(65), t(65, 3), upper=False),
        ],
    },
)
