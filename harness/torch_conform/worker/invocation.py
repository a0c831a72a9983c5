"""How a worker starts pytest: its arguments and plugins, trimmed to what one file needs."""

import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pytest
from _pytest import runner
from _pytest.config import default_plugins

from torch_conform.locations import SUITES
from torch_conform.worker import protocol

# Ours would define options that a vendor's conftest.py may have too, and we dump stacks ourselves.
_BLOCKED_PLUGINS = (
    "torch_conform.pytest_plugin",
    "torch_conform.testing.standalone",
    "faulthandler",
)


def run_pytest(task: protocol.OpenFile, plugins: list[object]) -> None:
    file = task.file
    # Relative, because pytest refuses an argument with a bracket in any folder's name.
    arguments = [os.path.relpath(file.path), f"--rootdir={file.root}", "--tb=short", "-q"]
    arguments += ["--capture=no", *(f"-pno:{name}" for name in _BLOCKED_PLUGINS)]
    arguments += ["--disable-plugin-autoload", "-o", "required_plugins="]  # we load them
    # A cache of its own, or --last-failed would choose other tests on each import.
    scratch = Path(tempfile.gettempdir(), f"torch-conform-{uuid.uuid4().hex}")
    arguments += ["-o", f"cache_dir={scratch}"]
    if file.shipped:
        # No configuration of whatever project surrounds the installed package may apply.
        arguments += ["-c", os.devnull, f"--confcutdir={SUITES}"]
    _tolerate_any_name()
    try:
        pytest.main([*arguments, *task.filter.pytest_arguments], plugins)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _tolerate_any_name() -> None:
    """Lets a test with any id run.

    pytest puts each id in an environment variable, which cannot hold a lone surrogate.
    """
    announce = runner._update_current_test_var

    def announce_if_possible(item: pytest.Item, when: Any) -> None:
        with suppress(UnicodeEncodeError, KeyError):
            announce(item, when)

    runner._update_current_test_var = announce_if_possible


def register_installed_plugins(
    manager: pytest.PytestPluginManager, task: protocol.OpenFile
) -> None:
    # Shipped suites get other people's plugins only for the sake of their options.
    if not task.file.shipped or task.filter.pytest_arguments:
        for name, plugin in _installed_plugins().items():
            manager.register(plugin, name)


@cache
def _installed_plugins() -> dict[str, object]:
    """Loads the installed pytest plugins, once, in the fork server.

    pytest's own search takes longer than a small file.
    """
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
    _installed_plugins()


def drop_unused_work(session: pytest.Session, task: protocol.OpenFile) -> None:
    """Unregisters the pytest plugins that this file does not need.

    Half of a small test's time goes on what only pytest's own options would show.
    """
    if task.filter.pytest_arguments:
        return
    plugins = session.config.pluginmanager
    uses_caplog = b"caplog" in task.file.path.read_bytes() or any(
        "caplog" in getattr(item, "fixturenames", ()) for item in session.items
    )
    if plugins.has_plugin("logging-plugin") and not uses_caplog:
        plugins.unregister(name="logging-plugin")  # it visits each of torch's loggers
    for cache_writer in filter(plugins.has_plugin, ("lfplugin", "nfplugin")):
        plugins.unregister(name=cache_writer)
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
