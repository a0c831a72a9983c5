"""What a run was asked to do."""

import argparse
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from typing_extensions import Self

from torch_conform.errors import UsageError
from torch_conform.options import DeviceChoice, Selection
from torch_conform.results import known_files
from torch_conform.results.known import Known
from torch_conform.results.subjects import DTYPES
from torch_conform.runner import plan, targets
from torch_conform.runner.machine import Limits, Setup
from torch_conform.worker.protocol import Filter, SourceFile

DEFAULT_RERUNS = 20
# On a fast host, a right compiler takes five minutes for some of them, and attention over eight.
_SECONDS_FOR_A_FULL_TEST = 1800


@dataclass(frozen=True)
class Request:
    setup: Setup
    files: list[SourceFile]
    filter: Filter
    shard: list[int] | None
    known: Known
    jobs: int | None
    reruns: int
    scheduler: str | None
    keep_going: bool
    budget: float | None  # in seconds

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace, directory: Path) -> Self:
        files = targets.files_of(arguments.targets or (), directory)
        selection = Selection.from_arguments(arguments)
        timeout = arguments.timeout or Limits.test
        importing = arguments.import_timeout or max(30, 2 * timeout)
        if selection.level == "full" and not arguments.timeout:
            timeout = _SECONDS_FOR_A_FULL_TEST
        keyword = ("-k", arguments.keyword) if arguments.keyword else ()
        return cls(
            setup=Setup(
                choice=DeviceChoice.from_arguments(arguments),
                isolation=arguments.isolation or "auto",
                preloads=plan.preloads_for(files),
                limits=Limits(timeout, importing),
                directory=directory,
            ),
            files=files,
            filter=Filter(
                selection,
                (*keyword, *(arguments.pytest_arguments or ())),
                frozenset(file.id for file in files if not (file.shipped or any(file.names))),
                narrows_ids=getattr(arguments, "narrows_ids", False),
            ),
            shard=arguments.shard,
            known=known_files.load(arguments.expect or ()),
            jobs=arguments.jobs,
            reruns=DEFAULT_RERUNS if arguments.reruns is None else arguments.reruns,
            scheduler=arguments.scheduler,
            keep_going=bool(arguments.keep_going),
            budget=arguments.budget,
        )

    def __post_init__(self) -> None:
        for name in self.setup.choice.required:
            if name in DTYPES and not self.known.supported.has_dtype(name):
                raise UsageError(f"--require {name}: [supported] leaves it out, so it is skipped")

    def selected(self) -> dict[str, Any]:
        """All that decides which tests run on which inputs, as the journal keeps it."""
        selection = asdict(self.filter.selection)
        if not selection["as_cuda"]:
            del selection["as_cuda"]  # as in runs from before there was such an option
        return {
            **{k: list(v) if isinstance(v, tuple) else v for k, v in selection.items()},
            "required": list(self.setup.choice.required),
            "pytest_arguments": list(self.filter.pytest_arguments),
            "shard": self.shard,
            **({"budget": self.budget} if self.budget else {}),
            "files": {file.id: list(file.names) for file in self.files},
        }
