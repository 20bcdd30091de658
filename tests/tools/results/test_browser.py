"""The report in Chromium, which needs the `browser` extra and Debian's `chromium`."""

import shutil

import pytest

from opspec.tools.results.heat_maps import data_uri
from opspec.tools.results.page import run_page
from opspec_lowering.graph.dtypes import DTYPES
from runs import result, run_of

playwright = pytest.importorskip("playwright.sync_api", reason="pip install '.[browser]'")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
expect = playwright.expect

MAP = {"output": "y f16[2, 3, 4, 5]", "axes": "Down: axis 2, 0 to 3.", "rows": 1, "columns": 2}
HOSTILE = "</script><img src=x onerror='document.title=1'>"


def failure(n):
    maps = [{**MAP, "image": data_uri([[0, 50]])}]
    fields = {"message": f"report {n}", "rerun": f"opspec run 'norm {n}'", "heat_maps": maps}
    return result("wrong_result", "norm.yaml", "f16", "vulkan", n, **fields)


RUN = run_of(
    *(result(spec=f"all{n}.yaml", dtype=name, used=0.1) for name in DTYPES for n in range(20)),
    *map(failure, [None, *range(1, 14)]),
    *(result(spec=spec, dtype="bf16", target="vulkan") for spec in ("norm.yaml", "x_norm.yaml")),
    result(spec="x_norm.yaml", dtype="f16", target="vulkan"),
    result("compile_error", "link.yaml", "f64", message=f"undefined symbol {HOSTILE}"),
    result("known", "norm.yaml", "f32", "vulkan", message="as it was listed"),
    result("bad_spec", "broken.yaml", "", "", name="broken", case="", message="no such op"),
    *(result(spec="weak.yaml", n=n, warnings=["zeros would pass"]) for n in (1, 2)),
)


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(run_page(RUN), encoding="utf-8")
    return path.as_uri()


@pytest.fixture(scope="module")
def tab(browser):
    expect.set_options(timeout=30_000)
    return browser.new_context(permissions=["clipboard-read"]).new_page()


@pytest.fixture
def page(tab, address):
    errors = []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.set_viewport_size({"width": 1300, "height": 800})
    tab.goto(address)
    yield tab
    assert not errors


def in_view(locator):
    expect(locator).to_be_in_viewport(ratio=0.99)


def names(page):
    return [text.split()[-2] for text in page.locator("#list summary").all_text_contents()]


def test_the_first_screen_says_what_failed(page):
    in_view(page.get_by_role("heading", name="Red: 16 of"))
    in_view(page.locator(".causes li", has_text="wrong result in norm.yaml on vulkan; f16"))
    in_view(page.locator("#matrix a", has_text="14 failed"))
    page.locator("#matrix tbody tr").first.locator("td").last.scroll_into_view_if_needed()
    in_view(page.locator("#matrix th", has_text="broken.yaml"))


@pytest.mark.parametrize(
    ("cell", "texts"),
    [
        ("14 failed", ["opspec run 'norm 1", "Down: axis 2, 0 to 3.", "more, or NaN"]),
        ("1 known", ["It rounds twice.", "Listed at k.yaml:2", "as it was listed"]),
        ("2 passed (2 weakly)", ["zeros would pass"]),
    ],
)
def test_a_cell_leads_to_its_own_report(page, cell, texts):
    page.locator("#matrix a", has_text=cell).click()
    for text in texts:
        in_view(page.locator(".chosen").get_by_text(text))
    expect(page.locator("details[open]")).to_have_count(1)


def test_a_link_a_reload_and_back_give_the_same_view(page):
    page.get_by_role("link", name="wrong result in norm.yaml").click()
    page.locator("summary", has_text="norm[f16-N9-vulkan]").click()
    link = page.url
    page.goto("about:blank")
    page.goto(link)
    in_view(page.locator(".chosen").get_by_text("report 9"))
    page.get_by_label("Search the tests").fill("N1")
    filtered = names(page)
    assert len(filtered) == 5
    page.reload()
    assert names(page) == filtered
    page.get_by_role("link", name="1 failed as known").click()
    expect(page.locator("#list summary")).to_have_count(1)
    page.go_back()
    expect(page.get_by_label("Search the tests")).to_have_value("N1")
    assert names(page) == filtered


def test_a_search_takes_names_as_the_terminal_prints_them(page):
    search = page.get_by_label("Search the tests")
    for text in ("norm[f16-vulkan]", "norm.yaml::norm[f16-vulkan]", " NORM[f16-vulkan] "):
        search.fill(text)
        assert names(page) == ["norm[f16-vulkan]"]
    search.fill("f16")
    assert len(names(page)) == 35 and not any("bf16" in name for name in names(page))


def test_the_keyboard_alone_copies_a_command_on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})

    def tab_to(text):
        for _ in range(8):
            page.keyboard.press("Tab")
            in_view(focused := page.locator(":focus"))
            if focused.text_content() == text:
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {text}")

    tab_to("wrong result in norm.yaml")
    expect(page.locator(".chosen summary")).to_be_focused()
    tab_to("Copy")
    assert page.evaluate("navigator.clipboard.readText()").strip() == "opspec run 'norm 1'"
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_each_total_is_what_its_list_and_the_matrix_have(page):
    for kind in ("failed", "passed", "known"):
        total = page.locator(f".totals b.{kind}")
        cells = page.locator(f"#matrix b.{kind}").all_text_contents()
        count = sum(int(text.split()[0]) for text in cells)
        assert total.text_content().startswith(f"{count} ")
        total.click()
        shown = f"the first 200 of {count}" if count > 200 else f"{count} of {len(RUN.results)}"
        expect(page.locator("output")).to_have_text(shown)


def test_users_text_stays_text(page):
    page.get_by_role("link", name="undefined symbol").click()
    expect(page.locator(".chosen pre")).to_contain_text(HOSTILE)
    assert page.title() == "opspec: 16 failed" and not page.locator("img").count()
