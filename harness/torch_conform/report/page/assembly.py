"""Puts a template, the style and the scripts together into one file."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from torch_conform.results.text import counted, printable


def assemble(template: str, **values: Any) -> Iterator[str]:
    return _environment().get_template(template).generate(**values)


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}: ")
        elif value is not None:
            yield prefix + key, "yes" if value is True else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "counted": counted, "json": _json}
    environment.globals |= {"address": _address, "import_map": _import_map()}
    return environment


def _json(value: object) -> str:
    """Without a '<', no text can end the script element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _address(**view: object) -> str:
    """A link to a view of the same page, as `scripts/store.js` reads it."""
    return "#" + urlencode(view, errors="replace")


def _import_map() -> dict[str, dict[str, str]]:
    """Lets the scripts import one another by name, with no file to fetch and no bundler."""
    scripts = sorted(Path(__file__).with_name("scripts").glob("*.js"))
    sources = {path.stem: quote(path.read_bytes(), safe=" (){}[]=,;:/") for path in scripts}
    return {"imports": {name: f"data:text/javascript,{text}" for name, text in sources.items()}}
