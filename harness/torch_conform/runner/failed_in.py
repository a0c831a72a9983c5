"""`--failed-in`: the arguments that run again what was unexpected in an earlier run."""

from pathlib import Path
from typing import Any

from torch_conform.errors import InconclusiveError
from torch_conform.results import journal
from torch_conform.results.records import CAPABILITY, Recurrence, file_of
from torch_conform.results.run import Run, Verdict
from torch_conform.results.text import first_line
from torch_conform.runner import targets

# They decide a test's inputs and its verdict. How to run it, and where, is chosen anew.
_INHERITED = (
    *("device", "imports", "require", "compile_backend", "level", "seed", "no_fallback", "as_cuda"),
    *("expect", "timeout", "import_timeout", "op", "dtype", "keyword", "pytest_arguments"),
)
_NARROWING = ("op", "dtype", "keyword", "pytest_arguments")


def arguments_for(folder: Path, given: dict[str, Any]) -> tuple[dict[str, Any], Path]:
    """The given arguments with that run's filled in, and the folder that its ids start from."""
    run = journal.read(folder)
    unexpected = [verdict for verdict in run.verdicts() if not verdict.expected]
    ids = list(dict.fromkeys(each for verdict in unexpected for each in _to_repeat(verdict)))
    directory = _directory(run, ids)
    chosen = targets.anchored(_from(directory, each) for each in ids)
    if asked := given["targets"]:
        chosen = [each for each in chosen if any(_is_within(each, target) for target in asked)]
    if not chosen:
        why = "nothing of these" if asked else "nothing"
        raise InconclusiveError(f"--failed-in: {why} was unexpected in {first_line(str(folder))}")
    earlier = run.header["arguments"] | {
        "device": run.header["arguments"]["device"] or run.identity.get("name")
    }
    inherited = {key: earlier.get(key) for key in _INHERITED if given[key] is None}
    is_narrowed = any(given[key] is not None for key in _NARROWING)
    return given | inherited | {"targets": chosen, "narrows_ids": is_narrowed}, directory


def _to_repeat(verdict: Verdict) -> list[str]:
    test_id, rerun = verdict.result.id, verdict.rerun
    if test_id.startswith(CAPABILITY):
        return ["runtime"]  # any run probes it
    if rerun and rerun.recurrence is Recurrence.ORDER:
        file = file_of(test_id)
        return [*(f"{file}::{name}" for name in rerun.after), test_id] if rerun.after else [file]
    return [test_id]


def _directory(run: Run, ids: list[str]) -> Path:
    """The current one if it has the user's files, since they may be newer than the run's."""
    own = {file_of(each) for each in ids if not each.startswith("suites/")} - {"runtime"}
    then = Path(run.header["directory"])
    return then if then.is_dir() and not all(Path(file).exists() for file in own) else Path.cwd()


def _from(directory: Path, target: str) -> str:
    file = file_of(target)
    is_shipped = file == "runtime" or file.startswith("suites/")
    return target if is_shipped else str(directory / file) + target.removeprefix(file)


def _is_within(chosen: str, target: str) -> bool:
    starts = (target, f"suites/{target}")
    return chosen in starts or chosen.startswith(
        tuple(s + end for s in starts for end in ("/", "::", "["))
    )
