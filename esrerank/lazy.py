"""Public names that are imported on first use, so that the command starts quickly."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def make_lazy_getattr(package: str, **modules: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package`. `modules` maps each name to its defining module."""

    def import_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], package), name)

    return import_attribute
