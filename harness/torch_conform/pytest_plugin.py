"""The entry point that pytest loads in every run, ours or not, once the package is installed.

It must leave other people's runs alone, so it wakes the real plugin only for a `--device` option
that nothing else has defined: such a run would otherwise stop with a usage error.
"""

from collections.abc import Generator

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    yield
    if _names_device(args) and _names_device(parser.parse_known_and_unknown_args(args)[1]):
        early_config.pluginmanager.import_plugin("torch_conform.testing.standalone")


def _names_device(arguments: list[str]) -> bool:
    return any(argument.partition("=")[0] == "--device" for argument in arguments)
