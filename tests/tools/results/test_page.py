"""What a page says with no script. test_browser.py has the rest."""

import base64
import io
from html.parser import HTMLParser
from typing import get_args

import numpy as np
import pytest
from PIL import Image

from opspec.result.account import Account
from opspec.result.outcome import Status
from opspec.tools.results.changes import compare
from opspec.tools.results.heat_maps import LEGEND, encode_image
from opspec.tools.results.page import render_comparison_page, render_run_page
from runs import result, run_of
from support import case_of


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self._parts = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self._parts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._parts += [data] * (self.cdata_elem is None)


def text_of(*results, **fields):
    return Page(render_run_page(run_of(*results, **fields))).text


def test_every_outcome_is_counted_and_only_a_pass_as_one():
    results = [result(s, n=n, message=f"why {s}") for n, s in enumerate(get_args(Status))]
    text = text_of(*results, result(warnings=["zeros would pass"]))
    totals = "11 failed 2 passed (1 weakly) 1 failed as known 1 compiled, not run 1 unsupported"
    assert f"Red: 11 of 17 tests failed {totals} 1 skipped" in text
    assert all(f"why {each.status}" in text for each in results if each.is_red)


@pytest.mark.parametrize(
    ("results", "fields", "head"),
    [
        ([result()], {}, "Green: nothing failed 1 passed"),
        ([result(), result("known", n=1)], {}, "Green: nothing failed that is not listed 1 passed"),
        ([result("known")], {}, "Green, but no test passed"),
        ([result(), result("compiled", target="cuda")], {}, "but only compiled, and not run: cuda"),
        ([result()], {"shard": (1, 2)}, "Green, but this is only shard 1/2"),
        ([result()], {"shard": (1, 1)}, "Green: nothing failed"),
        ([result()], {"ending": "cut short: Ctrl-C"}, "Red: the run is not complete Cut short"),
        ([result()], {"exit_status": 1}, "Red: exit status 1"),
        ([], {}, "No case ran"),
    ],
)
def test_it_starts_with_the_colour_of_the_run(results, fields, head):
    assert head in text_of(*results, **fields)[:130]


def test_a_red_run_also_says_what_was_left_out():
    account = Account({"cpu": 3}, {"cpu": {"crash": 1}}, waivers=["--dtype left out 5 tests"])
    text = text_of(result("crash"), account=account, shard=(2, 4))
    assert "judged 1 of 3 tests this is only shard 2/4 --dtype left out 5 tests" in text
    assert "2 with no result" in text


@pytest.mark.parametrize(
    ("is_allowed", "colour", "texts"),
    [
        (False, "failed", ["1 vanished", "if that is meant, add --allow-vanished"]),
        (True, "weak", ["Nothing broke in what was judged", "as --allow-vanished lets them"]),
    ],
)
def test_a_comparison_with_vanished_tests_is_never_plain_green(is_allowed, colour, texts):
    changes = compare(run_of(result(), result(n=1)), run_of(result()), allow_vanished=is_allowed)
    page = Page(render_comparison_page(changes))
    assert ("header", {"class": colour}) in page.tags
    assert ("ul", {"class": f"causes {colour}"}) in page.tags
    assert all(text in page.text for text in [*texts, "judged 1 of 2 tests"])


def test_the_matrix_puts_failures_first_and_shows_the_most_used():
    results = [result(used=0.2), result(used=0.43, n=1), result(dtype="i8", used=0.0)]
    results += [result("wrong_result", "z.yaml", "f16"), result("bad_spec", "m.yaml", "", "")]
    rows = "m.yaml 1 failed z.yaml cpu 1 failed a.yaml cpu 2 passed 43% 1 passed 0%"
    assert f"f16 no dtype f32 i8 {rows}" in text_of(*results)


def test_users_text_stays_text_and_nothing_is_loaded():
    text = '"><img src=x></script><!--{{ 1 }}'
    fields = dict.fromkeys(["spec", "dtype", "target", "message", "rerun", "reason"], text)
    run = run_of(*(result(s, n=n, **fields) for n, s in enumerate(get_args(Status))), notes=[text])
    for html in (render_run_page(run), render_comparison_page(compare(run_of(), run))):
        page = Page(html)
        links = [keys[key] for _, keys in page.tags for key in ("src", "href") if key in keys]
        assert all(link.startswith(("#", "data:")) for link in links)
        assert [tag for tag, _ in page.tags].count("script") == 2
        assert text in page.text


def test_a_heat_map_changes_colour_just_past_the_tolerance():
    png = base64.b64decode(encode_image([[0, 1, 1.01], [5, 50, 1e9]]).partition(",")[2])
    pixels = Image.open(io.BytesIO(png)).convert("RGB").tobytes()
    assert pixels.hex() == "".join(LEGEND.values()).replace("#", "")


@pytest.mark.parametrize(
    ("shape", "cell", "axes"),
    [
        ((), (0, 0), "Its one element."),
        ((5,), (0, 4), "Across: axis 0, 0 to 4."),
        (
            (2, 3, 4, 200),
            (3, 66),
            "Down: axis 2, 0 to 3. Across: axis 3, 0 to 199, 3 to a cell. "
            "A cell is the worst over axis 0 and axis 1.",
        ),
    ],
)
def test_a_heat_map_names_its_axes(shape, cell, axes):
    case = case_of(f"inputs:\n  x: f32{list(shape) or ''}\ngraph:\n  y: x + x\n")
    y = np.array(case.expected["y"])
    y.flat[-1] += 1
    (heat_map,) = case.check({"y": y}).heat_maps
    assert heat_map.axes == axes
    assert np.argwhere(np.array(heat_map.cells) > 1).tolist() == [list(cell)]
