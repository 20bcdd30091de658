import base64
import io
from html.parser import HTMLParser
from typing import get_args

from PIL import Image

from opspec.plugin.heat_maps import LEGEND, data_uri
from opspec.plugin.page import render
from opspec.run.outcome import Status


def record(**fields):
    return {
        **{"file": "a.yaml", "case": "a[f32]", "dtype": "f32", "target": "cpu", "device": "a CPU"},
        **{
            "iree": "3.14.0",
            "compiler": "IREE 3.14.0",
            "via": "linalg",
            "liberties": "",
            "fusion": "auto",
            "seed": 0,
            "status": "passed",
            "message": "",
        },
        **{"used": None, "warnings": [], "heat_maps": [], "entries": [["k.yaml", 2]], "rerun": ""},
        **fields,
    }


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self._parts = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self._parts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._parts.append(data)


def test_every_outcome_is_counted_and_only_a_pass_as_one():
    records = [record(status=status, message=f"why {status}") for status in get_args(Status)]
    page = Page(render([*records, record(warnings=["zeros would pass"])]))
    totals = "8 failed 1 passed weakly 1 failed as known 1 compiled, not run 2 skipped 1 passed"
    assert totals in page.text
    for status in set(get_args(Status)) - {"passed", "compiled"}:
        assert f"why {status}" in page.text
    assert "zeros would pass" in page.text
    assert "k.yaml:2" in page.text


def test_the_matrix_puts_failing_specs_first_and_shows_the_most_used():
    records = [record(used=0.2), record(used=0.43), record(dtype="i8", used=0.0)]
    records += [record(file="z.yaml", status="wrong_result", used=1.001)]
    text = Page(render(records)).text
    assert "Spec Target i8 f32 z.yaml cpu 1 failed a.yaml cpu 1 passed 0% 2 passed 43%" in text
    assert "wrong result 1.01\N{MULTIPLICATION SIGN}" in text


def test_users_text_stays_text_and_nothing_is_loaded():
    text = '"><img src=x></script>{{ 1 }}'
    fields = dict.fromkeys(["file", "case", "dtype", "target", "device", "message", "rerun"], text)
    maps = [{"title": text, "cells": [[0, 3]]}]
    records = [
        record(**fields, status=s, heat_maps=maps, warnings=[text]) for s in get_args(Status)
    ]
    page = Page(render(records, [(text, text)]))
    links = [keys[key] for _, keys in page.tags for key in ("src", "href") if key in keys]
    assert links
    assert all(link.startswith(("#", "data:")) for link in links)
    assert [tag for tag, _ in page.tags].count("script") == 1
    assert text in page.text


def test_a_run_with_no_case_still_shows_what_failed():
    assert "No case ran" in Page(render([])).text
    text = Page(render([], [("a.yaml::a", "bad spec")])).text
    assert "1 failed Failures failed a.yaml::a bad spec" in text


def test_a_heat_map_changes_colour_just_past_the_tolerance():
    png = base64.b64decode(data_uri([[0, 1, 1.01], [5, 50, 1e9]]).partition(",")[2])
    pixels = Image.open(io.BytesIO(png)).convert("RGB").tobytes()
    assert pixels.hex() == "".join(LEGEND.values()).replace("#", "")
