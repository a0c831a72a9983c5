"""What differs between versions of Triton. Importing this module does not import Triton."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


@cache
def can_relaunch() -> bool:
    """Whether a launch returns a compiled kernel that takes all its arguments, as from 3.3 on."""
    import triton

    return not (is_interpreted() or triton.__version__.startswith("3.2."))


def autotuned(
    kernel: Any, configs: list[Any], key: list[str], tuner: type | None = None, **options: Any
) -> Any:
    """Does what `triton.autotune` does, which in Triton 3.2 forgets to pass `do_bench` on."""
    from triton.runtime import Autotuner

    if is_interpreted():
        from triton.runtime import interpreter

        # 3.2's interpreter takes some of a config's own options for the kernel's arguments.
        ignored = getattr(interpreter, "RESERVED_KWS", [])
        ignored += configs[0].all_kwargs().keys() - configs[0].kwargs.keys() - {*ignored}
    return (tuner or Autotuner)(kernel, kernel.arg_names, configs, key, None, None, **options)


@contextmanager
def launches_of(owner: object, kernel_name: str) -> Iterator[list[tuple[Any, ...]]]:
    """Lists the arguments of each launch. Before 3.6, the interpreter has no hook for that."""
    kernel, launches = getattr(owner, kernel_name), []

    class Spy:
        def __getitem__(self, grid: Any) -> Callable[..., Any]:
            def launch(*args: Any, **kwargs: Any) -> Any:
                launches.append(args)
                return kernel[grid](*args, **kwargs)

            return launch

    with mock.patch.object(owner, kernel_name, Spy()):
        yield launches


@contextmanager
def launch_hook(hook: Callable[[Any], None]) -> Iterator[None]:
    """Makes Triton's runtime call `hook` with the metadata of each compiled kernel's launch."""
    import triton

    # It moved to `knobs` in 3.4, and became a chain of hooks in 3.5.
    owner = triton.knobs.runtime if hasattr(triton, "knobs") else triton.compiler.CompiledKernel
    if not hasattr(chain := owner.launch_enter_hook, "add"):
        with mock.patch.object(owner, "launch_enter_hook", hook):
            yield
        return
    chain.add(hook)
    try:
        yield
    finally:
        chain.remove(hook)
