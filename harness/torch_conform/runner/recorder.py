"""Takes results as they come: journal, logs, progress and the reports on disk."""

import re
import time
from dataclasses import replace

from torch_conform.errors import InconclusiveError
from torch_conform.report.digest import Digest
from torch_conform.report.files import write_reports
from torch_conform.report.progress import Progress
from torch_conform.results.journal import Journal, cannot_save
from torch_conform.results.outcome import Outcome
from torch_conform.results.records import FAILURES, Result, Status, file_of
from torch_conform.results.text import counted
from torch_conform.runner.batch import ExecutedTest

_FEWEST_SECONDS_BETWEEN_REPORTS = 2
_TIME_RUNNING_PER_TIME_REPORTING = 30


class Recorder:
    def __init__(self, journal: Journal, progress: Progress) -> None:
        self._journal = journal
        self._progress = progress
        self._next_report = 0.0
        self._unexpected = 0
        #: pytest's -x or --maxfail; 0 for no limit.
        self.max_failures = 0
        self.failures: list[tuple[Result, ExecutedTest]] = []

    def note(self, text: str) -> None:
        with self._journal.lock:
            self._journal.add("note", text=text)
            self._progress.say(f"note: {text}")

    def record(self, result: Result, executed: ExecutedTest | None = None) -> None:
        run = self._journal.run
        with self._journal.lock:
            is_only_output = executed is None and result.status is Status.PASS
            if not is_only_output and result.id not in run.results:
                kept = result if result.status in FAILURES else replace(result, output="")
                self._journal.add("result", result=kept.to_json())
                self._judge(kept, executed)
            elif (first := run.results.get(result.id)) and first.also_failing(result) is not first:
                self._journal.add("result", result=result.to_json())
            if result.output or result.detail:
                self._log(result)
        if 0 < self.max_failures <= self._unexpected:
            raise InconclusiveError(f"stopped at {counted(self.max_failures, 'failure')}, as asked")

    def _judge(self, result: Result, executed: ExecutedTest | None) -> None:
        verdict = self._journal.run.verdict_on(result)
        self._progress.advance(verdict)
        self._unexpected += verdict.is_news
        if executed and verdict.is_news and result.status in FAILURES:
            self.failures.append((result, executed))

    def _log(self, result: Result) -> None:
        if self._journal.folder is None:
            return
        name = re.sub(r"[^\w-]+", ".", file_of(result.id).removesuffix(".py"), flags=re.ASCII)
        path = self._journal.folder / "logs" / f"{name.strip('.')[-200:]}.log"
        heading = f"=== {result.id}: {result.status} {result.reason}"
        self._journal.check_folder()
        try:
            path.parent.mkdir(exist_ok=True)
            with path.open("a", encoding="utf-8") as log:
                print(*filter(None, (heading, result.detail, result.output)), sep="\n", file=log)
        except OSError as error:
            raise cannot_save(path, error) from None

    def show_progress(self) -> None:
        with self._journal.lock:
            self._progress.tick()

    def tick(self) -> None:
        """Keeps the reports on disk recent, for when the controller is killed or the disk fills."""
        self.show_progress()
        with self._journal.lock:
            started = time.monotonic()
            if self._journal.folder is None or started < self._next_report:
                return
            outcome = Outcome.of(self._journal.run)
        write_reports(Digest.of(outcome), self._journal.folder, self._journal.check_folder)
        pause = (time.monotonic() - started) * _TIME_RUNNING_PER_TIME_REPORTING
        self._next_report = time.monotonic() + max(_FEWEST_SECONDS_BETWEEN_REPORTS, pause)
