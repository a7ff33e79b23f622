"""Imports run downwards through the layers that docs/architecture.md lists."""

import ast
from importlib.util import resolve_name

import pytest

from .support.files import ROOT

LAYERS = [
    {"__init__", "__main__", "cli", "wsgi"},
    {"commands"},
    {"training"},
    {"indexer"},
    {"reranker", "gpu_check"},
    {"proxy"},
    {"vector_index"},
    {"engine"},
    {"dsl"},
    {"ranking"},
    {"model"},
    {"local"},
    {"settings"},
    {"directories", "errors", "lazy", "plurals", "threads", "__version__"},
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}
SOURCES = [
    path for top in ("esrerank", "indexer", "training") for path in (ROOT / top).rglob("*.py")
]


def get_module_parts(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return parts if parts[0] == "esrerank" else ("esrerank", *parts)


def iter_imports(path):
    """Yield the full name of everything that a file imports, within its functions too."""
    package = ".".join(get_module_parts(path)[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def test_imports_run_downwards():
    upwards = []
    for path in SOURCES:
        for top, layer, *_ in (f"{name}.__init__".split(".") for name in iter_imports(path)):
            if top == "esrerank" and DEPTHS.get(layer, 0) < DEPTHS[get_module_parts(path)[1]]:
                upwards.append((str(path.relative_to(ROOT)), layer))
    assert len(SOURCES) > 50
    assert upwards == []


@pytest.mark.parametrize("layer", ["dsl", "ranking"])
def test_a_pure_layer_imports_no_http_library(layer):
    used = {
        name.split(".")[0]
        for path in SOURCES
        if get_module_parts(path)[1] == layer
        for name in iter_imports(path)
    }
    assert "numpy" in used
    assert used.isdisjoint({"flask", "urllib3", "elasticsearch", "socket"})
