"""The base class for tests that run on several ranks."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import pytest

from torch_conform.device.target import current_target
from torch_conform.locations import child_environment
from torch_conform.results import facts
from torch_conform.results.records import Status
from torch_conform.testing.case import TestCase
from torch_conform.testing.collection import SELECTION
from torch_conform.testing.marks import needs_of, requires
from torch_conform.testing.ranks.blame import RankError
from torch_conform.testing.ranks.group import RankGroup
from torch_conform.testing.ranks.messages import RankPlan

_SECONDS_WITHOUT_A_RUNNER = 300
# A back end that cannot start should not cost each of a file's tests the time to find that out.
_ATTEMPTS_TO_START = 2


class MultiRankTestCase(TestCase):
    """Each test runs on `world_size` processes, with the default process group ready.

    So do `setUp`, `tearDown` and their like. The test's own process only waits for the ranks.
    """

    world_size: ClassVar[int] = 2
    #: Set only in a rank, as is the folder.
    rank: ClassVar[int]
    #: Empty when the test starts, and the same folder for every rank.
    shared_folder: ClassVar[Path]

    _environment: ClassVar[dict[str, str]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if type(cls.world_size) is not int or cls.world_size < 1:
            raise ValueError(f"{cls.__name__}.world_size must be 1 or more: {cls.world_size!r}")
        requires("collectives", ranks=cls.world_size)(cls)
        if not hasattr(MultiRankTestCase, "rank"):
            for name, replacement in _OUTSIDE_THE_RANKS.items():
                setattr(cls, name, replacement)

    @pytest.fixture(autouse=True)
    def _conform_item(self, request: pytest.FixtureRequest) -> None:
        self._item = request.node


class Ranks:
    """Keeps a file's ranks from one test to the next, for as long as all goes well."""

    def __init__(self) -> None:
        self._group: RankGroup | None = None
        self._failed_starts: dict[RankPlan, list[RankError]] = {}

    def run(self, item: pytest.Item, plan: RankPlan, environment: dict[str, str]) -> None:
        environments = _environments(plan, environment)
        if self._group and self._group.plan != plan:
            self.stop()
        group = self._group or RankGroup(plan)
        healthy = False
        try:
            if not self._group:
                self._start(group, environments)
            group.run(item.nodeid.partition("::")[2], current_target().probed, _time_limit(item))
            healthy = True
        except RankError as outcome:
            healthy = outcome.status is Status.SKIP
            if healthy:
                pytest.skip(str(outcome))
            raise
        finally:
            self._group = group if healthy and group.in_step else None
            if not self._group:
                group.kill()

    def _start(self, group: RankGroup, environments: list[dict[str, str]]) -> None:
        failures = self._failed_starts.setdefault(group.plan, [])
        if len(failures) >= _ATTEMPTS_TO_START:
            raise RankError(failures[-1].status, str(failures[-1]))
        try:
            with facts.off_the_clock():
                group.start(environments)
        except RankError as failure:
            failures.append(failure)
            raise
        failures.clear()

    def stop(self) -> None:
        group, self._group = self._group, None
        if group:
            with facts.off_the_clock():
                group.stop()


_RANKS = pytest.StashKey[Ranks]()


def _run_on_the_ranks(test: MultiRankTestCase, _method: Callable[[], object]) -> None:
    item = test._item
    file = item.getparent(pytest.Module)
    ranks = file.stash.setdefault(_RANKS, Ranks())
    file.addfinalizer(ranks.stop)
    ranks.run(item, _plan_for(item, test.world_size), test._environment)


def _remember_environment(cls: type[MultiRankTestCase]) -> None:
    # Now, before any flag of a test is set: the ranks set those themselves, and outlive them.
    cls._environment = child_environment()


_OUTSIDE_THE_RANKS: dict[str, Any] = {
    "_callTestMethod": _run_on_the_ranks,  # unittest's hook, so that its decorators still work
    "setUpClass": classmethod(_remember_environment),
    **dict.fromkeys(
        ("setUp", "tearDown", "tearDownClass", "setup_method", "teardown_method"),
        staticmethod(lambda *_: None),
    ),
}


def _plan_for(item: pytest.Item, world_size: int) -> RankPlan:
    config, target = item.config, current_target()
    arguments = [f"--rootdir={config.rootpath}", f"--config-file={config.inipath or os.devnull}"]
    arguments += [f"--import-mode={config.option.importmode}"]
    arguments += [f"--confcutdir={config.known_args_namespace.confcutdir or config.rootpath}"]
    arguments += ["--noconftest"] * config.option.noconftest
    arguments += [f"-W{rule}" for rule in config.option.pythonwarnings or ()]
    return RankPlan(
        file=item.path,
        world_size=world_size,
        choice=target.choice,
        selection=config.stash[SELECTION],
        cards=tuple(device.index or 0 for device in target.devices),
        cards_per_rank=needs_of(item).cards,
        pytest_arguments=tuple(arguments),
    )


def _environments(plan: RankPlan, common: dict[str, str]) -> list[dict[str, str]]:
    """Returns each rank's environment. Skips the test if ranks must share a card, and cannot."""
    if current_target().is_exclusive:
        pytest.skip("needs cards that serve several processes: the test's own holds the ranks'")
    if not plan.ranks_share_cards:
        return [common] * plan.world_size
    adapter, environments = current_target().adapter, []
    for rank in range(plan.world_size):
        if (own := adapter.shared_card_environment(rank)) is None:
            pytest.skip(
                f"needs {plan.world_size} cards: "
                f"{adapter.collective_backend} ranks cannot share one"
            )
        environments.append(common | own)
    facts.label("ranks shared a card")
    return environments


def _time_limit(item: pytest.Item) -> float:
    """Returns the ranks' time limit. It ends before the runner's, which cannot say which hung."""
    mark = item.get_closest_marker("timeout")
    own = mark.args[0] if mark and mark.args else None
    limit = float(os.environ.get("TORCH_CONFORM_TIMEOUT") or own or _SECONDS_WITHOUT_A_RUNNER)
    return max(limit / 2, min(0.8 * limit, limit - 2))
