"""Running a test file as a script: `python test_x.py --device NAME`."""

import atexit
import os
import sys
from pathlib import Path

from torch_conform.compat import python_command
from torch_conform.errors import ExitCode
from torch_conform.locations import child_environment


def run_tests() -> None:
    """Runs the calling script's tests as `torch-conform run` would, with the same options."""
    if sys._getframe(1).f_globals["__name__"] != "__main__":
        return  # the call is unguarded, and the runner is importing the file
    script = Path(sys.modules["__main__"].__file__ or "")
    arguments = sys.argv[1:]
    # As in unittest, the arguments may begin with names such as TestAdd.test_add.
    targets = []
    while arguments and not arguments[0].startswith("-"):
        name, bracket, parameters = arguments.pop(0).partition("[")
        targets.append(f"{script}::{name.replace('.', '::')}{bracket}{parameters}")
    command = [*python_command("torch_conform"), "run", *(targets or [str(script)])]
    sys.stdout.flush()
    os.execve(sys.executable, command + arguments, child_environment())


def insist_on_run_tests() -> None:
    """A script that defines tests and never runs them must not exit with 0."""
    if hasattr(sys.modules["__main__"], "__file__"):
        atexit.unregister(_complain)
        atexit.register(_complain, os.getpid())


def _complain(pid: int) -> None:
    if pid == os.getpid() and not hasattr(sys, "last_value"):
        sys.stdout.flush()
        print(
            "no test ran: end this file with\n\n"
            'if __name__ == "__main__":\n    torch_conform.run_tests()',
            file=sys.stderr,
            flush=True,
        )
        os._exit(ExitCode.INCONCLUSIVE)
