"""The optimizers that take sparse gradients, or a closure."""

import torch

from torch_conform import (
    TestCase,
    assert_matches_reference,
    level,
    parametrize,
    randn,
    requires,
    run_tests,
)
from torch_conform.workloads.optimizers.checked import parameters

pytestmark = level("standard")

# For each step. A row that comes twice gets the sum; rows 1 and 5 never come.
ROWS = ([4, 0, 4], [2, 4, 3], [0, 6, 6])


def sparse_steps(kind, **options):
    def run(table, gradients):
        optimizer = kind([table], **options)
        for rows, values in zip(ROWS, gradients, strict=True):
            indices = torch.tensor([rows]).to(table.device)
            table.grad = torch.sparse_coo_tensor(
                indices, values, table.shape, check_invariants=False
            )
            optimizer.step()
        return table

    return run


def dense(table, rows, values):
    return torch.zeros_like(table).index_add(0, torch.tensor(rows), values)


def dense_steps(kind, **options):
    def run(table, gradients):
        optimizer = kind([table], **options | {"foreach": False})
        for rows, values in zip(ROWS, gradients, strict=True):
            table.grad = dense(table, rows, values)
            optimizer.step()
        return table

    return run


def lazy_adam(table, gradients, lr=0.1, betas=(0.6, 0.7), eps=0.1):
    """Adam, in which a row without a gradient keeps its value and its moments."""
    mean, square = torch.zeros_like(table), torch.zeros_like(table)
    for step, (rows, values) in enumerate(zip(ROWS, gradients, strict=True), 1):
        gradient, seen = dense(table, rows, values), sorted(set(rows))
        mean[seen] = mean.lerp(gradient, 1 - betas[0])[seen]
        square[seen] = square.lerp(gradient * gradient, 1 - betas[1])[seen]
        rate = lr * (1 - betas[1] ** step) ** 0.5 / (1 - betas[0] ** step)
        table[seen] -= rate * (mean / (square.sqrt() + eps))[seen]
    return table


def table_and_gradients(dtype):
    return *parameters(dtype, [(7, 19)]), [randn(3, 19, dtype=dtype) for _ in ROWS]


@requires("sparse")
@parametrize(dtype=[torch.float32])
class TestSparse(TestCase):
    @parametrize(form={"single": False, "foreach": True})
    @parametrize(kind={"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad})
    def test_a_sparse_step_is_the_dense_one(self, kind, form, dtype):
        options = {"momentum": 0.5} if kind is torch.optim.SGD else {"eps": 0.1}
        options |= {"lr": 0.1, "foreach": form}
        sparse, formula = sparse_steps(kind, **options), dense_steps(kind, **options)
        assert_matches_reference(sparse, *table_and_gradients(dtype), formula=formula)

    def test_sparse_adam(self, dtype):
        sparse = sparse_steps(torch.optim.SparseAdam, lr=0.1, betas=(0.6, 0.7), eps=0.1)
        assert_matches_reference(sparse, *table_and_gradients(dtype), formula=lazy_adam)


class TestLbfgs(TestCase):
    @parametrize(dtype=[torch.float32], line_search=[None, "strong_wolfe"])
    def test_iterations_on_a_quadratic(self, dtype, line_search):
        def minimise(x, curvature):
            optimizer = torch.optim.LBFGS(
                [x.requires_grad_()], lr=0.5, max_iter=2, max_eval=20, line_search_fn=line_search
            )

            def closure():
                optimizer.zero_grad()
                loss = (curvature * x * x).sum()
                loss.backward()
                return loss.detach()

            optimizer.step(closure)
            return x.detach()

        # Fixed values, so that no seed puts the line search on the edge of a decision.
        start, curvature = torch.linspace(-0.3, 0.2, 19), torch.linspace(0.5, 1.5, 19)
        assert_matches_reference(minimise, start.to(dtype), curvature.to(dtype))


if __name__ == "__main__":
    run_tests()
