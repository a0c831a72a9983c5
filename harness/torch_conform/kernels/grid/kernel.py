"""The one kernel behind every grid reduction. `plan.py` explains teams, splits and rounds.

What it computes comes from its arguments: tuples of Triton functions, which the compiler inlines.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torch_conform.kernels.grid.barrier import arrive, wait
from torch_conform.kernels.grid.combine import WELFORD, include, merge, start
from torch_conform.kernels.grid.plan import Plan
from torch_conform.kernels.grid.tiles import hold, load, locate, terms_in, widened


class Operands(NamedTuple):
    """All that a launch reads. `picks` index these three as if they were one tuple."""

    scalars: Any
    vectors: Any  # one value for each total
    tensors: Any  # of the shape that is reduced


class Reducer(NamedTuple):
    op: Any
    term: Any
    picks: Any
    partials: Any  # the work buffer, in the dtype of the sum: values, and then Welford's M2


class Writer(NamedTuple):
    function: Any
    picks: Any
    into: Any


@triton.jit(do_not_specialize=["first_round", "end_round", "patience"])
def reduce_and_finish(
    operands: Operands,
    reducers: tl.tuple,
    per_total: tl.tuple,
    per_element: tl.tuple,
    aside: tl.tuple,
    barriers: tl.tensor,
    first_round: tl.tensor,
    end_round: tl.tensor,
    patience: tl.tensor,
    PLAN: Plan,
    REDUCE: tl.constexpr,
    FINISH: tl.constexpr,
) -> None:
    split, team = tl.program_id(0), tl.program_id(1)
    rows = tl.arange(0, PLAN.tile_kept)[:, None]
    for round in range(first_round, end_round):
        kept = (team + round * PLAN.teams) * PLAN.tile_kept + rows
        # Rounds alternate between two halves of the work buffer: a program that is through the
        # barrier may write its next partials while a slower one still reads these.
        slots = ((team + round % 2 * PLAN.teams) * PLAN.tile_kept + rows) * PLAN.splits
        constants = operands.scalars + widened(load(operands.vectors, kept, kept < PLAN.kept, ""))
        held = hold(operands.tensors, kept, PLAN)
        if REDUCE:
            states = _accumulate(reducers, constants, operands.tensors, held, kept, PLAN)
            _publish(reducers, states, slots, PLAN)
            ticket = arrive(barriers, team, split, PLAN.splits)
            if FINISH:
                wait(barriers, team, ticket, patience)
        if FINISH:
            totals = _gather(reducers, slots, PLAN)
            if per_element is not None:
                _finish(per_element, totals, constants, operands.tensors, held, kept, PLAN)
            if per_total is not None:
                # Not `& (split == 0)`: the interpreter of 3.9 makes integers of a scalar's truth.
                is_first = tl.where(split == 0, kept, PLAN.kept) < PLAN.kept
                _write(per_total, totals, constants, kept, is_first)
    if FINISH and aside is not None:
        aside[0](team * PLAN.splits + split, *aside[1])


@triton.jit
def _accumulate(
    reducers: tl.tuple,
    constants: tl.tuple,
    tensors: tl.tuple,
    held: tl.tuple,
    kept: tl.tensor,
    PLAN: Plan,
) -> tl.tuple:
    """One pass over this program's tiles, for the whole group."""
    states = [
        start(r.op, r.partials.dtype.element_ty, PLAN.tile_kept, PLAN.tile_reduced)
        for r in reducers
    ]
    for step in tl.range(PLAN.streamed, num_stages=PLAN.stages):
        offsets, inside = locate(kept, step, False, PLAN)
        tiles = load(tensors, offsets, kept < PLAN.kept, "")
        states = _include(reducers, states, constants + widened(tiles), inside, step)
    for last in tl.static_range(PLAN.streamed, PLAN.steps):
        values = constants + widened(held[last - PLAN.streamed])
        states = _include(
            reducers, states, values, locate(kept, last, last == PLAN.steps - 1, PLAN)[1], last
        )
    return states


@triton.jit
def _include(
    reducers: tl.tuple, states: tl.tuple, values: tl.tuple, inside: tl.tensor, step: tl.tensor
) -> tl.tuple:
    updated: tl.tuple = ()
    for i in tl.static_range(len(reducers)):
        term = reducers[i].term(*[values[pick] for pick in reducers[i].picks])
        updated += (include(reducers[i].op, states[i], term, inside, step),)
    return updated


@triton.jit
def _publish(reducers: tl.tuple, states: tl.tuple, slots: tl.tensor, PLAN: Plan) -> None:
    split = tl.program_id(0)
    counts = terms_in(split * PLAN.tile_reduced + tl.arange(0, PLAN.tile_reduced)[None, :], 1, PLAN)
    for i in tl.static_range(len(reducers)):
        value, m2 = merge(reducers[i].op, states[i], counts)
        tl.store(reducers[i].partials + slots + split, value)
        if reducers[i].op == WELFORD:
            tl.store(reducers[i].partials + PLAN.slots + slots + split, m2)


@triton.jit
def _gather(reducers: tl.tuple, slots: tl.tensor, PLAN: Plan) -> tl.tuple:
    """Merges the team's partial results, in one order, so that all programs get the same bits."""
    splits = tl.arange(0, PLAN.padded_splits)[None, :]
    real = splits < PLAN.splits
    counts = tl.where(real, terms_in(splits * PLAN.tile_reduced, PLAN.tile_reduced, PLAN), 0)
    totals: tl.tuple = ()
    for i in tl.static_range(len(reducers)):
        partials = reducers[i].partials + slots + splits
        # Past this unit's own cache. `volatile` would do too, but Triton 3.6 repeats such loads.
        value = tl.load(partials, real, 0, cache_modifier=".cg")
        if reducers[i].op == WELFORD:
            m2 = tl.load(partials + PLAN.slots, real, 0, cache_modifier=".cg")
            totals += merge(WELFORD, (value, m2), counts)
        else:
            totals += (merge(reducers[i].op, (value, value), counts)[0],)
    return totals


@triton.jit
def _finish(
    writer: Writer,
    totals: tl.tuple,
    constants: tl.tuple,
    tensors: tl.tuple,
    held: tl.tuple,
    kept: tl.tensor,
    PLAN: Plan,
) -> None:
    exists = kept < PLAN.kept
    for last in tl.static_range(PLAN.streamed, PLAN.steps):
        offsets, inside = locate(kept, last, last == PLAN.steps - 1, PLAN)
        values = constants + widened(held[last - PLAN.streamed])
        _write(writer, totals, values, offsets, exists & inside)
    # Backwards, because what was read last is still in the cache.
    for step in tl.range(PLAN.streamed, num_stages=PLAN.stages):
        again = locate(kept, -step + PLAN.streamed - 1, False, PLAN)[0]
        tiles = widened(load(tensors, again, exists, "evict_first"))
        _write(writer, totals, constants + tiles, again, exists)


@triton.jit
def _write(
    writer: Writer, totals: tl.tuple, values: tl.tuple, offsets: tl.tensor, mask: tl.tensor
) -> None:
    results = writer.function(totals, *[values[pick] for pick in writer.picks])
    for i in tl.static_range(len(writer.into)):
        tl.store(writer.into[i] + offsets, results[i], mask, eviction_policy="evict_first")
