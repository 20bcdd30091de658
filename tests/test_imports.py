"""What the import contracts in pyproject.toml cannot say."""

import graphlib

import pytest


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions and those only for type checking count too."""
    grimp = pytest.importorskip("grimp")  # it comes with the extra `lint`
    graph = grimp.build_graph("opspec", "opspec_lowering", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules  # or it raises
