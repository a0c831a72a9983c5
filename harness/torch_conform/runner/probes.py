"""Asks worker processes which capabilities the device has."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from functools import partial

from torch_conform.runner import plan, supervise
from torch_conform.runner.history import PROBING
from torch_conform.runner.machine import Seat, Site
from torch_conform.runner.schedule import FunctionJob, Job, Scheduler


class Probes:
    """Probes each capability once."""

    def __init__(self, site: Site, scheduler: Scheduler) -> None:
        self._site = site
        self._scheduler = scheduler
        self._asked: set[str] = set()
        self._lock = threading.Lock()
        self._found: dict[str, str | None] = {}
        #: The seconds that each group took, by its name as a step of the run.
        self.steps: dict[str, float] = {}

    def start(self, groups: Set[str]) -> None:
        """Adds these groups, whole, to the jobs that the scheduler is running."""
        every = self._site.report.capabilities
        self._scheduler.add(self._jobs(each for each in every if plan.probe_group(each) in groups))

    def find(self, names: Sequence[str]) -> dict[str, str | None]:
        """Returns why each is missing, or None."""
        self._scheduler.run(self._jobs(names))
        return {name: self._found[name] for name in names}

    def _jobs(self, names: Iterable[str]) -> list[Job]:
        groups = defaultdict(list)
        with self._lock:
            for name in names:
                if name not in self._asked:
                    self._asked.add(name)
                    groups[plan.probe_group(name)].append(name)
        slowest_first = sorted(groups, key=lambda group: (not group, group))
        return [FunctionJob(partial(self._probe, each, groups[each])) for each in slowest_first]

    def _probe(self, group: str, names: list[str], seat: Seat) -> None:
        started = time.monotonic()
        self._found.update(self._site.stream(supervise.probe, seat, names))
        self.steps[PROBING.format(group)] = time.monotonic() - started
