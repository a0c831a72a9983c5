"""How a worker starts pytest: its arguments and plugins, trimmed to what one file needs."""

import os
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

import pytest
from _pytest import runner
from _pytest.config import default_plugins

from torch_conform.locations import SUITES
from torch_conform.worker import protocol

# Ours would define options that a vendor's conftest.py may have too. The rest duplicate the runner.
_BLOCKED_PLUGINS = (
    *("torch_conform.pytest_plugin", "torch_conform.testing.standalone"),
    *("faulthandler", "cacheprovider"),
)


def tolerate_any_name() -> None:
    """pytest puts each id in an environment variable, which cannot hold a lone surrogate."""
    announce = runner._update_current_test_var

    def announce_if_possible(item: pytest.Item, when: Any) -> None:
        with suppress(UnicodeEncodeError, KeyError):
            announce(item, when)

    runner._update_current_test_var = announce_if_possible


def arguments_for(task: protocol.OpenFile) -> list[str]:
    file = task.file
    arguments = [str(file.path), f"--rootdir={file.root}", "--tb=short", "--capture=no", "-q"]
    arguments += ["--disable-plugin-autoload", *(f"-pno:{name}" for name in _BLOCKED_PLUGINS)]
    if file.shipped:
        # No configuration of whatever project surrounds the installed package may apply.
        arguments += ["-c", os.devnull, f"--confcutdir={SUITES}"]
    return [*arguments, *task.filter.pytest_arguments]


@cache
def installed_plugins() -> dict[str, object]:
    """Loaded once, in the fork server: pytest's own search takes longer than a small file."""
    plugins = {}
    if not os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
        for entry_point in entry_points(group="pytest11"):
            with suppress(Exception):  # a test that needs a broken plugin fails for lack of it
                plugins[entry_point.name] = entry_point.load()
    return plugins


def warm_up() -> None:
    """Makes pytest import what it otherwise would in every worker."""
    for name in (*(f"_pytest.{plugin}" for plugin in default_plugins), "pdb", "numpy.random"):
        import_module(name)
    installed_plugins()


def drop_unused_work(session: pytest.Session, task: protocol.OpenFile) -> None:
    """Half of a small test's time goes on what only pytest's own options would show."""
    if task.filter.pytest_arguments:
        return
    plugins = session.config.pluginmanager
    uses_caplog = b"caplog" in task.file.path.read_bytes() or any(
        "caplog" in getattr(item, "fixturenames", ()) for item in session.items
    )
    if plugins.has_plugin("logging-plugin") and not uses_caplog:
        plugins.unregister(name="logging-plugin")  # it visits each of torch's loggers
    if reporter := plugins.get_plugin("terminalreporter"):
        plugins.unregister(reporter)
        plugins.register(_SilentReporter(reporter), "terminalreporter")
    for item in session.items:
        item.location = (task.file.id, None, item.name)  # spares a search of the source


class _SilentReporter:
    """Serves whoever asks pytest's terminal reporter for something, but has no hooks."""

    def __init__(self, reporter: object) -> None:
        self._reporter = reporter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reporter, name)
