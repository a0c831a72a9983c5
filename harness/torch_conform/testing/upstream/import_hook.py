"""Changes modules as they are imported: their syntax tree before, and their contents after."""

import ast
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from _pytest.assertion.rewrite import AssertionRewritingHook, rewrite_asserts


class Rewriter(Protocol):
    #: Globals that the rewritten code needs.
    names: dict[str, object]

    def applies_to(self, module_name: str, file: Path) -> bool: ...

    def rewrite(self, tree: ast.Module) -> None: ...


class ImportHook:
    """A finder for `sys.meta_path`. The other finders still decide which file a name means."""

    def __init__(self, rewriter: Rewriter | None) -> None:
        self._rewriter = rewriter
        self._adjustments: dict[str, list[Callable[[Any], None]]] = defaultdict(list)

    def put_first(self) -> None:
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def after_import(self, name: str, adjust: Callable[[Any], None]) -> None:
        """Calls `adjust` with the module before anyone else sees it, or now if it is too late."""
        if name in sys.modules:
            adjust(sys.modules[name])
        else:
            self._adjustments[name].append(adjust)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self._rewriter and name not in self._adjustments:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, ImportHook))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        loader = spec and spec.loader
        if spec and spec.origin and isinstance(loader, SourceFileLoader | AssertionRewritingHook):
            rewriter = self._rewriter
            rewriter = (
                rewriter if rewriter and rewriter.applies_to(name, Path(spec.origin)) else None
            )
            if rewriter or name in self._adjustments:
                spec.loader = _Loader(spec, rewriter, self._adjustments.get(name, []))
        return spec


class _Loader(SourceFileLoader):
    def __init__(
        self, spec: ModuleSpec, rewriter: Rewriter | None, adjustments: list[Callable[[Any], None]]
    ) -> None:
        super().__init__(spec.name, str(spec.origin))
        self._pytests = spec.loader if isinstance(spec.loader, AssertionRewritingHook) else None
        self._rewriter, self._adjustments = rewriter, adjustments

    def exec_module(self, module: ModuleType) -> None:
        if self._rewriter:
            # Past the bytecode cache, which other runs of these files read.
            tree = ast.parse(source := self.get_data(self.path), self.path)
            self._rewriter.rewrite(tree)
            if self._pytests:
                rewrite_asserts(tree, source, self.path, self._pytests.config)
            vars(module).update(self._rewriter.names)
            exec(compile(tree, self.path, "exec", dont_inherit=True), vars(module))
        else:
            super().exec_module(module)
        for adjust in self._adjustments:
            adjust(module)
