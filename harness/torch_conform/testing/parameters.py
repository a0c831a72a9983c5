"""Parametrisation. It is pytest's own mark, which we also apply to `TestCase` methods."""

import functools
import itertools
import unittest
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from typing import Any, TypeVar

import pytest
import torch

from torch_conform.device.capabilities import dtype_name
from torch_conform.results.text import printable_id

Test = TypeVar("Test", bound=Callable[..., Any])
ParameterSet: Any = type(pytest.param())


def case(value: Any, *marks: pytest.MarkDecorator, id: str | None = None) -> Any:
    """One value for `parametrize`, with marks such as `level("full")` or an id of its own."""
    return pytest.param(value, marks=marks, id=id)


def parametrize(**axes: Iterable[Any] | Mapping[str, Any]) -> Callable[[Test], Test]:
    """Makes one test for each combination, as in `@parametrize(dtype=FLOATS, shape=[(3, 4)])`.

    A dict gives its values, with its keys as their ids.
    """

    def decorate(test: Test) -> Test:
        for name, values in axes.items():
            named = values.items() if isinstance(values, Mapping) else ((None, v) for v in values)
            cases = [_identified(name, value, id) for id, value in named]
            if not cases:
                raise ValueError(f"parametrize({name}=...) has no values: the test would vanish")
            test = pytest.mark.parametrize(name, cases)(test)
        return test

    return decorate


def _identified(name: str, value: Any, id: str | None) -> Any:
    given = value if isinstance(value, ParameterSet) else pytest.param(value)
    return given._replace(id=id or given.id or id_of(name, given.values[0]))


def id_of(name: str, value: Any) -> str:
    """A name for the value that is the same on every run and device."""
    match value:
        case torch.dtype():
            return dtype_name(value)
        case Enum():
            return value.name.lower()
        case str():
            return value
        case None | bool() | int() | float():
            return f"{name}={value}"
        case tuple() | list() if all(type(size) is int for size in value):
            return "x".join(map(str, value)) or "scalar"
        case tuple() | list() if not hasattr(value, "name"):
            return "-".join(id_of(name, item) for item in value)
    if isinstance(own := getattr(value, "name", getattr(value, "__name__", None)), str):
        return own
    raise ValueError(f"{name}={value!r} has no stable id: use a dict, or case(value, id=...)")


def with_variants(cls: type[unittest.TestCase], inherited: list[pytest.Mark]) -> type:
    """A subclass in which each parametrised method has become one method for each case."""
    methods: dict[str, Any] = {}
    for name in unittest.defaultTestLoader.getTestCaseNames(cls):
        method = getattr(cls, name)
        own: list[pytest.Mark] = getattr(method, "pytestmark", [])
        axes = [list(_cases(m)) for m in (*own, *inherited) if m.name == "parametrize"]
        if not axes:
            continue
        methods[name] = None
        for combination in itertools.product(*axes):
            ids, values, marks = zip(*combination, strict=True)
            variant = printable_id(f"{name}[{'-'.join(ids)}]")
            if variant in methods:
                raise ValueError(f"{cls.__name__}.{variant} is there twice: give each case an id")
            kept = [m for m in own if m.name != "parametrize"] + list(itertools.chain(*marks))
            methods[variant] = _bound(method, {k: v for d in values for k, v in d.items()}, kept)
    if not methods:
        return cls
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(cls.__name__, (cls,), methods | names)


def _cases(axis: pytest.Mark) -> Iterator[tuple[str, dict[str, Any], list[pytest.Mark]]]:
    given = dict(zip(("argnames", "argvalues"), axis.args, strict=False)) | dict(axis.kwargs)
    names, values, ids = given["argnames"], list(given["argvalues"]), given.get("ids")
    single = isinstance(names, str) and "," not in names
    names = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    if not values:
        raise ValueError(f"parametrize({', '.join(names)}) has no values: the test would vanish")
    for index, value in enumerate(values):
        if not isinstance(value, ParameterSet):
            value = pytest.param(value) if single else pytest.param(*value)
        arguments = dict(zip(filter(None, names), value.values, strict=True))
        listed = ids[index] if isinstance(ids, list | tuple) else None
        id = value.id or listed or "-".join(id_of(*argument) for argument in arguments.items())
        yield id, arguments, [getattr(m, "mark", m) for m in value.marks]


def _bound(method: Callable[..., Any], arguments: dict[str, Any], marks: list[pytest.Mark]) -> Any:
    @functools.wraps(method)
    def variant(self: unittest.TestCase) -> Any:
        __tracebackhide__ = True
        return method(self, **arguments)

    variant.__dict__["pytestmark"] = [*marks, pytest.mark.conform_parameters(**arguments).mark]
    return variant
