"""A deep graph's further data goes by its counted work, and what is left out is said."""

import pytest

from opspec.verdict.datasets import budget, searching
from opspec.verdict.datasets.further import choose_data_sets
from opspec.verdict.oracle import Oracle
from support import case_of

LAYERS = """
define:
  layer(x): relu(x @ normal(f32[16, 16], 0, 0.25))
inputs:
  x: f32[8, 16]
graph:
  y: {}
"""
DEEP = "softmax(layer(layer(layer(layer(x))))) + layer_norm(x) + reduce_sum(x)"
SHALLOW = "softmax(layer(layer(x))) + layer_norm(x)"


def program_of(expression):
    return case_of(LAYERS.format(expression))._oracle.program


def list_names(choice):
    return [each.name for each in choice.data_sets if not each.name.startswith("few")]


@pytest.mark.parametrize("count", [0, 1, 2])
def test_what_a_deep_graph_cannot_afford_is_named(monkeypatch, count):
    program = program_of(DEEP)
    whole = choose_data_sets(program)
    assert len(list_names(whole)) > 2
    assert not whole.left_out
    monkeypatch.setattr(budget, "_FOR_DATA_SETS", count * budget.count_work(program.graph.nodes))
    cut = choose_data_sets(program)
    assert len(list_names(cut)) == max(count, 1)
    assert sorted([*list_names(cut), *cut.left_out]) == sorted(list_names(whole))
    assert f"left out: {', '.join(cut.left_out)};" in cut.warn_of_unreached(list_names(cut))[-1]


def test_a_kernel_gets_all_of_its_data_at_any_size(monkeypatch):
    program = program_of(SHALLOW)
    whole = list_names(choose_data_sets(program))
    monkeypatch.setattr(budget, "_FOR_DATA_SETS", 0)
    monkeypatch.setattr(budget, "_FOR_PROBES", 0)
    assert list_names(choose_data_sets(program)) == whole


def test_a_search_that_cannot_afford_its_probes_says_what_it_did_not_reach(monkeypatch):
    program, probes, probe = program_of(DEEP), [], searching.probe_semantics
    monkeypatch.setattr(searching, "probe_semantics", lambda *a: probes.append(a) or probe(*a))
    monkeypatch.setattr(budget, "_FOR_PROBES", 2 * budget.count_work(program.graph.nodes))
    (warning,) = choose_data_sets(program).warn_of_unreached(())
    assert len(probes) == 2
    assert "softmax got no logit that overflows exp" in warning


def test_retries_count_towards_the_budget(monkeypatch):
    program = program_of("1 / (layer(layer(layer(layer(x)))) * 0 + x / 3 * 3 - x)")
    monkeypatch.setattr(budget, "_FOR_DATA_SETS", 0)
    given, derived = Oracle(program), []
    derive = given._derive
    given._derive = lambda other, allow: derived.append(other.data_set) or derive(other, allow)
    list(given.vary_data())
    assert len(derived) == 2
