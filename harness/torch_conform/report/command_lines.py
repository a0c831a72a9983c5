"""The shell commands that repeat a run's tests, or continue it."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch_conform.options import is_file_name
from torch_conform.results.records import CAPABILITY, FAILURES, Recurrence, Status, file_of
from torch_conform.results.run import Run, Verdict

_MOST_IDS = 20


@dataclass(frozen=True)
class CommandLines:
    run: Run

    @cached_property
    def device_arguments(self) -> list[str]:
        """With a test's id, these give it the same device and inputs as in the run."""
        given, selected = self._given, self.run.header["selected"]
        words = ["--device", given["device"] or self.run.identity.get("name", "cpu")]
        words += [word for module in given["imports"] or () for word in ("--import", module)]
        words += [word for name in selected["required"] for word in ("--require", name)]
        words += self._as_given("compile_backend")
        words += [f"--level={selected['level']}"] if selected["level"] != "standard" else []
        words += [f"--seed={selected['seed']}"] if selected["seed"] else []
        words += ["--as-cuda"] * selected.get("as_cuda", False)
        return words + ["--no-fallback"] * selected["no_fallback"]

    @cached_property
    def limits(self) -> list[str]:
        return self._as_given("timeout", "import_timeout", "isolation")

    @cached_property
    def for_pytest(self) -> list[str]:
        """These must come last."""
        return ["--", *given] if (given := self._given["pytest_arguments"]) else []

    def directory_of(self, test_id: str) -> str:
        """The folder that the run was made in, if an id, a module or a plugin is found from it."""
        is_a_users = not test_id.startswith(("suites/", CAPABILITY))
        return self.run.header["directory"] if is_a_users else self._directory_of_modules

    @cached_property
    def _directory_of_modules(self) -> str:
        has_modules = not all(map(is_file_name, self._given["imports"] or ()))
        return self.run.header["directory"] if has_modules or self.for_pytest else ""

    def arguments(self, verdict: Verdict) -> list[str]:
        """Those of `torch-conform run` that give this result again."""
        return [*self.device_arguments, *self._own_arguments(verdict)]

    def repeat(self, verdict: Verdict) -> str:
        words = shlex.join(self._own_arguments(verdict))
        return f"{self._change_to(self.directory_of(verdict.result.id))}{self._start} {words}"

    @property
    def resume(self) -> str:
        """Up to the run's folder."""
        return f"{self._change_to(self._directory_of_modules)}{self._program} run --resume"

    @property
    def _given(self) -> Any:
        return self.run.header["arguments"]

    @cached_property
    def _program(self) -> str:
        flags = self.run.identity.get("flags", {})
        variables = [f"{k}={shlex.quote(v)}" for k, v in flags.items() if k != "TRITON_INTERPRET"]
        return " ".join([*variables, "torch-conform"])

    @cached_property
    def _start(self) -> str:
        return f"{self._program} run {shlex.join(self.device_arguments)}"

    @staticmethod
    def _change_to(directory: str) -> str:
        # Not `&&`: on a machine without that folder, the command may work where it is.
        return f"cd {shlex.quote(directory)}; " if directory else ""

    def _as_given(self, *names: str) -> list[str]:
        values = {name.replace("_", "-"): self._given.get(name) for name in names}
        return [
            f"--{name}={value:g}" if isinstance(value, float) else f"--{name}={value}"
            for name, value in values.items()
            if value
        ]

    def _own_arguments(self, verdict: Verdict) -> list[str]:
        result = verdict.result
        if result.id.startswith(CAPABILITY):
            # Every run probes what the device must have, so the shortest will do.
            return ["runtime", "--level=smoke", *self.limits]
        # Known failures would hide a failure, but they are what makes a skip, or a pass unexpected.
        is_by_entry = result.status is Status.SKIP or (
            verdict.is_news and result.status not in FAILURES
        )
        expect = [f"--expect={file}" for file in self._given.get("expect") or ()] * is_by_entry
        return [*self._targets(verdict), *expect, *self.limits, *self.for_pytest]

    def _targets(self, verdict: Verdict) -> list[str]:
        test_id, rerun = verdict.result.id, verdict.rerun
        if rerun is None or rerun.recurrence is Recurrence.STEADY:
            return [test_id]
        file = file_of(test_id)
        if 0 < len(rerun.after) <= _MOST_IDS:
            return [*(f"{file}::{name}" for name in rerun.after), test_id, "-j1"]
        selected = self.run.header["selected"]
        words = [f"{file}::{name}" if name else file for name in selected["files"][file] or [""]]
        words += [f"--op={name}" for name in selected["ops"]]
        words += [f"--dtype={name}" for name in selected["dtypes"]]
        words += [f"-k{keyword}" for keyword in [self._given.get("keyword")] if keyword]
        return [*words, "-j1"]
