"""An error's sources take bounded room, and never lose a rounding."""

import random

from opspec.reference.evaluation import evaluate
from opspec.reference.sources import count_sharers, make_source
from support import case_of


def test_errors_that_share_a_rounding_are_never_taken_for_independent():
    rng, made = random.Random(0), []
    for number in range(600):
        sources, truth = make_source(), {number}
        for other, its in rng.sample(made[-8:], min(len(made), rng.randrange(4))):
            sources, truth = sources | other, truth | its
        made.append((sources, truth))
    assert any(sources.pooled for sources, _ in made)
    for _ in range(2000):
        (a, of_a), (b, of_b), (c, of_c) = rng.sample(made, 3)
        assert of_a.isdisjoint(of_b) or not a.isdisjoint(b)
        assert not of_a & of_b & of_c or count_sharers([a, b, c]) == 3


def test_a_long_chain_is_independent_of_what_came_before_it_and_after_it():
    before, chain = make_source(), make_source()
    for _ in range(1000):
        chain |= make_source()
    assert chain.isdisjoint(before | make_source())


def test_a_loop_and_its_gradient_do_not_list_every_step():
    program = case_of("""
        define:
          step(h, x): h * 0.3 + x
        inputs: {h0: "f32[2]", x: "f32[100, 2]"}
        graph:
          last: scan(step, h0, x)
          g: grad(reduce_sum(last * last), x)
    """)._oracle.program
    (g,) = evaluate(program.graph, program.inputs, {}).outputs.values()
    assert len(g.bounded.error.sources.listed) <= 128
