"""Each collective gives every rank exactly what it should, and touches nothing else."""

import functools
import time

import pytest
import torch
import torch.distributed as dist

from torch_conform import (
    FLOATS,
    MultiRankTestCase,
    case,
    level,
    parametrize,
    randn,
    reference,
    requires,
    run_tests,
)
from torch_conform.workloads.rank_exchange import Exchange

STANDARD, FULL = level("standard"), level("full")
NUMBERS = [*FLOATS, torch.float64, torch.int64, torch.int32, torch.int8, torch.uint8]
REDUCTIONS = {
    "sum": (dist.ReduceOp.SUM, torch.add),
    "product": (dist.ReduceOp.PRODUCT, torch.mul),
    "min": (dist.ReduceOp.MIN, torch.minimum),
    "max": (dist.ReduceOp.MAX, torch.maximum),
}
# Later versions of torch renamed these two.
ALL_GATHER_SINGLE = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
REDUCE_SCATTER_SINGLE = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def reduced(on, reduction, pieces=1):
    """This rank's input, the reduction of all ranks' inputs, and the operator that asks for it."""
    op, combine = REDUCTIONS[reduction]
    inputs = on.inputs(pieces, reduction)
    return inputs[on.rank], functools.reduce(combine, inputs), op


def all_reduce(on, reduction="sum"):
    own, total, op = reduced(on, reduction)
    on.call(dist.all_reduce, on.place(own, becomes=total), op)


def reduce(on, reduction="sum"):
    (own, total, op), root = reduced(on, reduction), on.ranks[-1]
    # The other ranks' tensors may be used as scratch space.
    tensor = on.place(own, total) if on.rank == root else on.place(own).clone()
    on.call(dist.reduce, tensor, op=op, group_dst=root)


def reduce_scatter(on, reduction="sum"):
    own, total, op = reduced(on, reduction, pieces=len(on.ranks))
    pieces = [on.place(on.piece(own, rank)) for rank in on.ranks]
    on.call(dist.reduce_scatter, on.output(on.piece(total, on.rank)), pieces, op)


def reduce_scatter_single(on, reduction="sum"):
    own, total, op = reduced(on, reduction, pieces=len(on.ranks))
    on.call(REDUCE_SCATTER_SINGLE, on.output(on.piece(total, on.rank)), on.place(own), op)


def broadcast(on):
    for root in on.ranks:
        inputs = on.inputs()
        on.call(dist.broadcast, on.place(inputs[on.rank], becomes=inputs[root]), group_src=root)


def all_gather(on):
    inputs = on.inputs()
    on.call(dist.all_gather, [on.output(x) for x in inputs], on.place(inputs[on.rank]))


def all_gather_single(on):
    inputs = on.inputs()
    on.call(ALL_GATHER_SINGLE, on.output(torch.cat(inputs)), on.place(inputs[on.rank]))


def gather(on):
    inputs, root = on.inputs(), on.ranks[-1]
    outputs = [on.output(x) for x in inputs] if on.rank == root else None
    on.call(dist.gather, on.place(inputs[on.rank]), outputs, group_dst=root)


def scatter(on):
    inputs, root = on.inputs(), on.ranks[-1]
    pieces = [on.place(x) for x in inputs] if on.rank == root else None
    on.call(dist.scatter, on.output(inputs[on.rank]), pieces, group_src=root)


def all_to_all(on):
    inputs = on.inputs(pieces=len(on.ranks))
    sent = [on.place(on.piece(inputs[on.rank], rank)) for rank in on.ranks]
    try:
        on.call(dist.all_to_all, [on.output(on.piece(x, on.rank)) for x in inputs], sent)
    except RuntimeError as error:
        if str(error) != "Backend gloo does not support alltoall":
            raise
        pytest.skip("this torch's gloo has all_to_all_single, but not all_to_all")


def all_to_all_single(on):
    inputs = on.inputs(pieces=len(on.ranks))
    received = torch.cat([on.piece(x, on.rank) for x in inputs])
    on.call(dist.all_to_all_single, on.output(received), on.place(inputs[on.rank]))


def all_to_all_uneven(on):
    # Rank 0 keeps nothing, and no two ranks send each other the same amount.
    sizes = [[on.size * (source + 2 * target) // 6 for target in on.ranks] for source in on.ranks]
    inputs = [x[: sum(own)] for x, own in zip(on.inputs(len(on.ranks)), sizes, strict=True)]
    received = [x.split(own)[on.rank] for x, own in zip(inputs, sizes, strict=True)]
    tensors = on.output(torch.cat(received)), on.place(inputs[on.rank])
    on.call(dist.all_to_all_single, *tensors, [len(x) for x in received], sizes[on.rank])


def send_and_receive(on):
    """Round a ring. Rank 0 sends first and the others receive first, so none waits for ever."""
    inputs, before, after = on.inputs(), on.ranks[on.rank - 1], (on.rank + 1) % len(on.ranks)
    send, receive = (dist.isend, dist.irecv) if on.asynchronous else (dist.send, dist.recv)
    steps = [
        functools.partial(send, on.place(inputs[on.rank]), group=on.group, group_dst=after),
        functools.partial(receive, on.output(inputs[before]), group=on.group, group_src=before),
    ]
    results = [step() for step in (steps if on.rank == 0 else reversed(steps))]
    on.handles += results if on.asynchronous else []


def send_and_receive_batched(on):
    inputs, before, after = on.inputs(), on.ranks[on.rank - 1], (on.rank + 1) % len(on.ranks)
    send = dist.P2POp(dist.isend, on.place(inputs[on.rank]), group=on.group, group_peer=after)
    receive = dist.P2POp(dist.irecv, on.output(inputs[before]), group=on.group, group_peer=before)
    on.handles += dist.batch_isend_irecv([send, receive])


REDUCING = [all_reduce, reduce, reduce_scatter, reduce_scatter_single]
MOVING = [broadcast, all_gather, all_gather_single, gather, scatter, all_to_all]
MOVING += [all_to_all_single, all_to_all_uneven, send_and_receive, send_and_receive_batched]
COLLECTIVES = REDUCING + MOVING


def check(collective, *arguments, **options):
    exchange = Exchange(*arguments, **options)
    collective(exchange)
    exchange.check()


class TestTwoRanks(MultiRankTestCase):
    @parametrize(collective=COLLECTIVES, asynchronous=[False, True])
    def test_is_exact(self, collective, asynchronous):
        check(collective, 1001, asynchronous=asynchronous)

    @STANDARD
    @parametrize(collective=COLLECTIVES, size=[0, 1, 7, 2**16 + 1, case(2**21 + 3, FULL)])
    def test_takes_any_size(self, collective, size):
        check(collective, size, asynchronous=True)

    @STANDARD
    @parametrize(collective=COLLECTIVES, dtype=[torch.bfloat16, torch.uint8])
    def test_takes_unaligned_tensors(self, collective, dtype):
        check(collective, 4099, dtype, aligned=False)

    @STANDARD
    def test_many_collectives_can_be_in_flight(self):
        exchange = Exchange(4099, asynchronous=True)
        for collective in 3 * [*REDUCING, broadcast, all_gather, all_to_all_single]:
            collective(exchange)
        exchange.check()  # it waits for the last handle first

    @STANDARD
    @requires("streams")
    @parametrize(collective=[all_reduce, all_gather_single, send_and_receive])
    def test_runs_from_a_side_stream(self, collective):
        module = torch.get_device_module(self.device)
        with module.stream(module.Stream()):
            check(collective, 2**18 + 1, asynchronous=True)

    @STANDARD
    def test_a_group_leaves_the_other_ranks_alone(self):
        members = list(range(1, self.world_size))
        group = dist.new_group(members)
        check(all_reduce, 1001)
        if self.rank in members:
            for collective in (all_reduce, broadcast, all_gather):
                check(collective, 1001, group=group)
            dist.destroy_process_group(group)
        dist.barrier()


@STANDARD
class TestDtypes(MultiRankTestCase):
    @parametrize(collective=MOVING, dtype=[*NUMBERS[1:], torch.bool])
    def test_moves(self, collective, dtype):
        check(collective, 1001, dtype)

    @parametrize(collective=REDUCING, reduction=list(REDUCTIONS), dtype=NUMBERS)
    def test_reduces(self, collective, reduction, dtype):
        check(functools.partial(collective, reduction=reduction), 1001, dtype)

    @parametrize(collective=[all_reduce, broadcast, all_gather, all_to_all_single])
    @requires(torch.complex64)
    def test_takes_complex_numbers(self, collective):
        check(collective, 1001, torch.complex64)


@STANDARD
class TestOrderAndRounding(MultiRankTestCase):
    @parametrize(dtype=[*FLOATS, torch.float64], op=["sum", "avg"])
    def test_all_reduce_rounds_alike_on_every_rank(self, dtype, op):
        inputs = [randn(4099, dtype=dtype) for _ in range(2)]
        x = inputs[self.rank].to(self.device, copy=True)
        dist.all_reduce(x, getattr(dist.ReduceOp, op.upper()))
        formula = torch.add if op == "sum" else lambda a, b: a / 2 + b / 2
        self.assertEqual(x, reference(formula, *inputs))
        results = [None, None]
        dist.all_gather_object(results, x.cpu())
        self.assertEqual(*results, exact=True)

    @requires("inf_nan")
    @parametrize(dtype=FLOATS)
    def test_a_sum_keeps_nan_and_infinity(self, dtype):
        """Loss scaling finds an overflow on one rank by this."""
        inf, nan = torch.inf, torch.nan
        inputs = torch.tensor([[nan, 1, inf, 1, inf], [1, nan, 1, -inf, -inf]], dtype=dtype)
        x = inputs[self.rank].to(self.device, copy=True)
        dist.all_reduce(x)
        self.assertEqual(x, [nan, nan, inf, -inf, nan])

    @parametrize(wait=["not_async", "handle", "future"])
    def test_a_collective_comes_between_the_kernels_around_it(self, wait):
        start = torch.randint(8, (2, 2**20)).float()
        x = start[self.rank].to(self.device, copy=True)
        for _ in range(16):  # with no copy to the host, which would hide a missing wait
            x += self.rank
            handle = dist.all_reduce(x, async_op=wait != "not_async")
            if handle is not None:
                (handle.get_future() if wait == "future" else handle).wait()
            x *= 0.5
        self.assertEqual(x, start.mean(0) + 8, exact=True)

    def test_an_input_may_be_dropped_while_in_flight(self):
        inputs = randn(2, 2**20)
        output = torch.zeros(2**21).to(self.device)
        if self.rank == 1:
            time.sleep(0.1)  # so that rank 0's collective is still waiting when it reuses memory
        handle = ALL_GATHER_SINGLE(
            output, inputs[self.rank].to(self.device, copy=True), async_op=True
        )
        reuses = [torch.full((2**20,), torch.nan, device=self.device) for _ in range(4)]
        handle.wait()
        self.assertEqual(output, inputs.flatten(), exact=True)
        self.assertTrue(all(x.cpu().isnan().all() for x in reuses))

    def test_messages_arrive_in_the_order_sent(self):
        messages = randn(8, 1001)
        tensors = [(x * (self.rank == 0)).to(self.device) for x in messages]
        start = dist.isend if self.rank == 0 else dist.irecv
        for handle in [start(tensor, 1 - self.rank) for tensor in tensors]:
            handle.wait()
        self.assertEqual(tensors, list(messages), exact=True)

    @parametrize(late=[0, 1])
    def test_no_rank_passes_a_barrier_before_all_reach_it(self, late):
        arrived = self.shared_folder / "arrived"
        if self.rank == late:
            time.sleep(0.2)
            arrived.touch()
        dist.barrier()
        self.assertTrue(arrived.exists(), f"passed the barrier before rank {late} reached it")


@FULL
class TestThreeRanks(TestTwoRanks):
    """Rings and trees divide their work unevenly only from three ranks on."""

    world_size = 3


if __name__ == "__main__":
    run_tests()
