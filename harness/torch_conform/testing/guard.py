"""The state guard: whoever leaves global state changed is blamed, and the state is put back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from torch_conform.device import builds, settings
from torch_conform.device.target import Target
from torch_conform.results.patterns import matches
from torch_conform.testing.flags import variable_setting
from torch_conform.testing.variable_writers import VariableWriters


class LeftStateChanged(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """A test or a fixture did not put a global setting back."""


# torch and Triton set these for themselves on first use.
_VOLATILE_VARIABLES = (
    *("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK", "CUDA_HOME"),
    *("TORCHINDUCTOR_CACHE_DIR", "_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR", "TORCH_WARM_POOL"),
    *("TRITON_PTXAS_PATH", "TRITON_LIBDEVICE_PATH"),
    *("TEARDOWN_CUPTI", "DISABLE_CUPTI_LAZY_REINIT"),
)


class StateGuard:
    def __init__(self, target: Target) -> None:
        adapter = target.adapter
        self._volatile = {*_VOLATILE_VARIABLES, *adapter.volatile_variables}
        self._writers = VariableWriters(builds.back_end_packages(adapter, target.choice))
        own = [*adapter.precision_flags(), *adapter.determinism_flags()]
        every = (*settings.GENERAL, *settings.PRECISION, *own)
        self._settings = list({setting.name: setting for setting in every}.values())

    @contextmanager
    def watching(self, culprit: str) -> Iterator[None]:
        before, variables = settings.snapshot(self._settings), _raw_environment()
        with self._writers.noting() as is_the_back_ends:
            yield
        before += self._changed_variables(variables, is_the_back_ends)
        changed = [(s, old, new) for s, old in before if (new := s.read()) != old]
        if not changed:
            return
        settings.restore(before)
        # Putting an old-style TF32 flag back turns 'none' into 'ieee', which means the same.
        blamed = [
            f"{setting.name} was {old!r} and is {new!r}"
            for setting, old, new in changed
            if (old, new) not in (("none", "ieee"), ("ieee", "none"))
        ]
        if blamed:
            raise LeftStateChanged(
                f"{culprit} left state changed: {'; '.join(blamed)}", pytrace=False
            )

    def _changed_variables(
        self, before: dict[bytes, bytes], is_the_back_ends: dict[str, bool]
    ) -> settings.SavedSettings:
        if (now := _raw_environment()) == before:
            return []
        changed = {os.fsdecode(name) for name, _ in before.items() ^ now.items()}
        blamed = sorted(
            name
            for name in changed
            if not (is_the_back_ends.get(name) or _is_inductors_own(name))
            and not any(matches(pattern, name) for pattern in self._volatile)
        )
        old = {os.fsdecode(k): os.fsdecode(v) for k, v in before.items()} if blamed else {}
        return [(variable_setting(name), old.get(name)) for name in blamed]


def _is_inductors_own(variable: str) -> bool:
    """Whether Inductor, and not a test, set this environment variable.

    Inductor points Triton's cache into its own folder when it first compiles for a GPU.
    """
    own_folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    value = os.environ.get(variable, "")
    return (
        variable == "TRITON_CACHE_DIR" and own_folder is not None and value.startswith(own_folder)
    )


def _raw_environment() -> dict[bytes, bytes]:
    # Decoding every variable twice a test would cost more than a trivial test does.
    variables: dict[bytes, bytes] = os.environ._data.copy()  # type: ignore[attr-defined]
    variables.pop(b"PYTEST_CURRENT_TEST", None)
    return variables
