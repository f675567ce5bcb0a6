"""Compiled code follows its sources, and no fault of its cache stops anything."""

import ast
import importlib.util
from pathlib import Path

import numba
import pytest

from bayesd.execution import jit_cache

SOURCE = "from bayesd.execution.jit import compiled\n\n@compiled\ndef caller():\n    return callee()\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Load the caller as a new process would, beside a callee that gives `number` and code with this digest."""
    (tmp_path / "caller.py").write_text(SOURCE)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)

    def load(number, digest):
        monkeypatch.setattr(jit_cache, "_digest", lambda: digest)
        module = importlib.reload(importlib.import_module("caller"))
        module.callee = numba.njit(lambda: number)
        return module.caller()

    yield load
    del importlib.sys.modules["caller"]


def test_the_cache_holds_until_any_compiled_source_changes(start):
    assert [start(1, "old"), start(2, "old"), start(2, "new")] == [1, 1, 2]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_emptied_cache_is_filled_again(start, tmp_path, suffix):
    start(1, "same")
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(b"")
    assert [start(2, "same"), start(3, "same")] == [2, 2]


@pytest.mark.parametrize(
    "step", ["numba.core.caching._CacheLocator.ensure_cache_path", "numba.core.caching.IndexDataCacheFile.save"]
)
def test_a_cache_that_cannot_be_written_is_done_without(start, monkeypatch, step):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(step, refuse)
    assert start(1, "any") == 1


def test_compiled_functions_use_nothing_from_a_file_outside_the_digest():
    sources, root = jit_cache.compiled_sources(), Path(jit_cache.__file__).parents[2]
    outside = set()
    for path, source in sources.items():
        tree = ast.parse(source)
        origins = {
            alias.asname or alias.name: {
                root / f"{name.replace('.', '/')}.py" for name in (node.module, f"{node.module}.{alias.name}")
            }
            for node in tree.body
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bayesd")
            for alias in node.names
        }
        for function in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
            marks = {ast.unparse(mark) for mark in function.decorator_list}
            if marks & {"compiled", "compiled_in_place", "inlined"} or function.name.endswith("_loop"):
                used = {node.id for part in function.body for node in ast.walk(part) if isinstance(node, ast.Name)}
                outside |= {(path.name, name) for name in used & origins.keys() if origins[name].isdisjoint(sources)}
    assert not outside
