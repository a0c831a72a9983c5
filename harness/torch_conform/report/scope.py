"""What a run was asked to test, and what it left out."""

import shlex
from collections.abc import Iterator

from torch_conform.locations import suite_names
from torch_conform.results.records import CAPABILITY, file_of
from torch_conform.results.run import Run
from torch_conform.results.text import counted, first_line

#: The suite of the files that a run replays, and that of the capabilities that it probes.
MODELS, CAPABILITIES = "models", "capabilities"
_MOST_NAMED = 3


def suite_of(test_id: str, run: Run) -> str:
    """A user's tests are grouped by their folder, or are a suite to each file."""
    file = file_of(test_id)
    if file in run.plan and run.plan[file].calls:
        return MODELS
    if file.startswith("suites/"):
        return file.split("/")[1]
    return CAPABILITIES if test_id.startswith(CAPABILITY) else file.rpartition("/")[0] or file


def left_out(run: Run) -> Iterator[str]:
    """A phrase for each way in which the run is less than the standard level of every suite."""
    selected, supported = run.header["selected"], run.known.supported
    if selected["shard"]:
        index, total = selected["shard"]
        if total > 1:
            yield f"only shard {index} of {total}: merge it with the others for a verdict"
    if "budget" in selected:
        planned = sum(len(plan.names) for plan in run.plan.values())
        if dropped := sum(plan.over_budget for plan in run.plan.values()):
            budget = f"--budget {selected['budget']:g}s"
            yield f"only the {planned:,} of {planned + dropped:,} tests that fit in {budget}"
    if selected["level"] == "smoke":
        yield "only the smoke level, a sample of the standard one"
    yield from _targets_left_out(run)
    for option, names in (("--op", selected["ops"]), ("--dtype", selected["dtypes"])):
        if names:
            yield first_line(f"only the tests of {option} {', '.join(names)}")
    if given := selected["pytest_arguments"]:
        yield first_line(f"only what pytest selects with {shlex.join(given)}")
    if supported.ops:
        yield f"only the {counted(len(supported.ops), 'operator')} declared as supported"
    if supported.dtypes:
        yield f"only the dtypes declared as supported: {', '.join(supported.dtypes)}"


def _targets_left_out(run: Run) -> Iterator[str]:
    targets = run.header["arguments"].get("targets")
    if not targets:
        return
    named = [target.removeprefix("suites/") for target in targets]
    if missing := [name for name in suite_names() if name not in named]:
        more = f" and {len(targets) - _MOST_NAMED:,} more" * (len(targets) > _MOST_NAMED)
        if not (more and set(named) <= set(suite_names())):
            yield first_line(f"only {', '.join(targets[:_MOST_NAMED])}") + more
        present = {suite_of(file, run) for file in run.files}
        if absent := [name for name in missing if name not in present]:
            is_all = absent == suite_names()
            yield "none of the shipped suites" if is_all else f"nothing of {', '.join(absent)}"
