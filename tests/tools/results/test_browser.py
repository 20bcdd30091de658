"""The pages in Chromium, which needs the `browser` extra and Debian's `chromium`."""

import shutil
from urllib.parse import urlencode

import pytest

from opspec.tools.results.changes import compare_files
from opspec.tools.results.heat_maps import encode_image
from opspec.tools.results.page import render_comparison_page, render_run_page
from opspec_lowering.graph.dtypes import DTYPES
from runs import result, run_of

playwright = pytest.importorskip("playwright.sync_api", reason="pip install '.[browser]'")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
expect = playwright.expect

MAP = {"output": "y f16[2, 3, 4, 5]", "axes": "Down: axis 2, 0 to 3.", "rows": 1, "columns": 2}
HOSTILE = "</script><img src=x onerror='document.title=1'>"


def failure(n):
    maps = [{**MAP, "image": encode_image([[0, 50]])}]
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
def save(tmp_path_factory):
    def save_page(html):
        path = tmp_path_factory.mktemp("page") / "report.html"
        path.write_text(html, encoding="utf-8")
        return path.as_uri()

    return save_page


@pytest.fixture(scope="module")
def address(save):
    return save(render_run_page(RUN))


@pytest.fixture(scope="module")
def comparison(save, tmp_path_factory):
    """Four tests broke by one cause, one was mended and one appeared."""
    folder = tmp_path_factory.mktemp("runs")
    passes = [result("passed", "norm.yaml", "f16", "vulkan", n) for n in range(4)]
    old = run_of(*passes, result("crash", "link.yaml", message="SIGSEGV"))
    new = [*map(failure, range(4)), result(spec="link.yaml"), result(spec="new.yaml")]
    new = run_of(*new, compiler="IREE 3.15.0", started="2026-01-02T03:00:00Z")
    (folder / "monday.json").write_text(old.text())
    (folder / "tuesday.json").write_text(new.text())
    return save(
        render_comparison_page(compare_files(folder / "monday.json", folder / "tuesday.json"))
    )


@pytest.fixture(scope="module")
def shared_tab(browser):
    expect.set_options(timeout=30_000)
    return browser.new_context(permissions=["clipboard-read"], has_touch=True).new_page()


@pytest.fixture
def tab(shared_tab):
    errors = []
    shared_tab.on("pageerror", lambda error: errors.append(error))
    shared_tab.set_viewport_size({"width": 1300, "height": 800})
    shared_tab.goto("about:blank")
    yield shared_tab
    assert not errors


@pytest.fixture
def page(tab, address):
    tab.goto(address)
    return tab


def in_view(locator):
    expect(locator).to_be_in_viewport(ratio=0.99)


def names(page, rows="#list details"):
    summaries = page.locator(f"{rows} > summary")
    return summaries.evaluate_all("all => all.map(s => s.lastChild.previousSibling.data.trim())")


def open_names(page):
    return names(page, "#list details[open]")


def row(page, name):
    return page.locator("#list summary", has_text=f" {name} ")


def reopen(page):
    """As whoever is sent the address does."""
    link = page.url
    page.goto("about:blank")
    page.goto(link)


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()").strip()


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
    reopen(page)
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


def test_the_address_has_just_the_tests_that_are_open(page):
    first, second, third = (f"norm[f16-N{n}-vulkan]" for n in (1, 2, 3))
    page.locator("#matrix a", has_text="14 failed").click()
    steps = [(second, [first, second]), (first, [second]), (third, [second, third])]
    for name, now_open in [*steps, (third, [second]), (second, [])]:
        row(page, name).click()
        reopen(page)
        assert open_names(page) == now_open


def test_a_link_opens_a_test_however_far_down_it_is(tab, save):
    address = save(render_run_page(run_of(*(result(n=n) for n in range(1500)))))
    for name in ("a[f32-N450-cpu]", "a[f32-N1499-cpu]"):
        tab.goto(f"{address}#{urlencode({'test': f'a.yaml::{name}'})}")
        in_view(row(tab, name))
        assert open_names(tab) == [name]


def test_a_link_to_what_is_not_there_gets_a_note_and_opens_nothing(page, address):
    filters = [{name: "gone"} for name in ("spec", "target", "dtype", "outcome", "cause", "test")]
    others = [{"spec": "norm.yaml", "test": "gone"}, {"gone": ""}, {"search": "gone"}]
    for state in filters + others:
        page.goto(f"{address}#{urlencode(state)}")
        in_view(page.locator("#notes p", has_text="“gone”"))
        assert not open_names(page) and not page.locator(".chosen").count()


def test_a_link_kept_from_another_night_never_leads_to_another_failure(page, save):
    page.get_by_role("link", name="wrong result in norm.yaml").click()
    cause = page.url.partition("#")[2]
    row(page, "norm[f16-N2-vulkan]").click()
    test = page.url.partition("#")[2]
    mended = [result("passed", "norm.yaml", "f16", "vulkan", n) for n in (1, 2)]
    tomorrow = save(render_run_page(run_of(*mended, result("crash", message="SIGSEGV"))))
    page.goto(f"{tomorrow}#{cause}")
    in_view(page.locator("#notes p", has_text="not in this page"))
    assert not open_names(page)
    page.goto(f"{tomorrow}#{test}")
    assert open_names(page) == ["norm[f16-N1-vulkan]", "norm[f16-N2-vulkan]"]


def test_a_search_takes_names_outcomes_and_messages(page):
    one = ["norm[f16-vulkan]"]
    failures = [*(f"norm[f16-N{n}-vulkan]" for n in range(1, 14)), *one]
    queries = {
        "norm[f16-vulkan]": one,
        "'norm.yaml::norm[f16-vulkan]'": one,
        " NORM[f16-vulkan] ": one,
        "norm[f16]": one,
        "norm.yaml::norm[f16]": one,
        "FAILED norm.yaml::norm[f16-vulkan] - wrong result on vulkan": one,
        "norm[N1]": ["norm[f16-N1-vulkan]"],
        "failed": [*failures, "broken", "link[f64-cpu]"],
        "failed f16": failures,
        "wrong_result": failures,
        "failed as known": ["norm[f32-vulkan]"],
        "weak pass": ["weak[f32-N1-cpu]", "weak[f32-N2-cpu]"],
        "undefined symbol": ["link[f64-cpu]"],
    }
    search = page.get_by_label("Search the tests")
    for query, found in queries.items():
        search.fill(query)
        assert sorted(names(page)) == sorted(found), query
        assert not page.locator("#notes p").count()
    search.fill("f16")
    assert len(names(page)) == 35 and not any("bf16" in name for name in names(page))


def test_a_search_that_finds_nothing_says_so_and_why(page):
    page.locator("#matrix a", has_text="14 failed").click()
    search = page.get_by_label("Search the tests")
    search.fill("(nothing[")
    in_view(page.get_by_text("No test matches “(nothing[”."))
    search.fill("link[f64]")
    page.get_by_role("button", name="Show the 1 outside them").click()
    assert names(page) == ["link[f64-cpu]"]
    expect(search).to_be_focused()


def test_the_dtype_filter_goes_by_every_dtype_and_a_cell_by_its_column(tab, save):
    run = run_of(
        result(dtype="f32", n=1, dtypes=["f32", "f16"]),
        result(dtype="f16", n=2, dtypes=["f16", "i8"]),
        result(dtype="f32", n=3, dtypes=["f32"]),
        result(dtype="f16", n=4),  # as an earlier release wrote it
        result("bad_spec", dtype="", n=5, name="a[N5-cpu]"),
    )
    tab.goto(save(render_run_page(run)))

    def listed():
        return sorted(int(name.partition("N")[2][0]) for name in names(tab))

    for dtype, numbers in {"f16": [1, 2, 4, 5], "f32": [1, 3, 5], "i8": [2, 5]}.items():
        tab.get_by_label("dtype").select_option(dtype)
        assert listed() == numbers
    for dtype, numbers in {"f16": [2, 4], "f32": [1, 3], "": [5]}.items():
        tab.locator(f"#matrix a[data-dtype='{dtype}']").click()
        assert listed() == numbers


@pytest.mark.parametrize("width", [390, 1300])
def test_the_focus_stays_on_a_row_and_comes_back_to_a_link(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    cell, cause = (page.get_by_role("link", name=n) for n in ("14 failed", "undefined symbol"))
    for link in (cell, cause, page.get_by_role("link", name="16 failed")):
        link.press("Enter")
        expect(page.locator(".chosen > summary")).to_be_focused()
        page.go_back()
        expect(link).to_be_focused()
        in_view(link)
    page.go_forward()
    expect(page.locator(".chosen > summary")).to_be_focused()
    second = row(page, "norm[f16-N2-vulkan]")
    second.focus()
    for count in (2, 1, 2):
        page.keyboard.press("Enter")
        expect(second).to_be_focused()
        assert len(open_names(page)) == count


@pytest.mark.parametrize(("width", "count"), [(390, 3), (390, 12), (800, 8), (1300, 3), (1300, 18)])
def test_every_red_cell_is_in_view_and_a_tap_low_in_it_is_its_own(tab, save, width, count):
    spec = "specs/a_folder/with_a_name_that_takes_several_lines/on_a_narrow_screen/norm.yaml"
    dtypes = list(DTYPES)[:count]
    results = [result("crash", spec, dtype, name=f"red[{dtype}]") for dtype in dtypes]
    results += [result("passed", spec, dtype, "vulkan") for dtype in dtypes]
    tab.set_viewport_size({"width": width, "height": 1000})
    tab.goto(save(render_run_page(run_of(*results))))
    cells = tab.locator("#matrix td.failed")
    expect(cells).to_have_count(count)
    for cell in cells.all():
        in_view(cell)
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    box = cells.last.bounding_box()
    tab.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] - 2)
    expect(tab.locator(".chosen > summary")).to_contain_text(f"red[{dtypes[-1]}]")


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
    assert clipboard(page) == "opspec run 'norm 1'"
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


def test_each_test_that_broke_opens_to_its_own_report_and_command(tab, comparison):
    tab.goto(comparison)
    tab.get_by_role("link", name="wrong result in norm.yaml").click()
    assert names(tab) == [f"norm[f16-N{n}-vulkan]" for n in range(4)]
    for n in range(4):
        if n:
            row(tab, f"norm[f16-N{n}-vulkan]").click()
        expect(tab.locator(".chosen")).to_contain_text(f"report {n}")
        tab.locator(".chosen").get_by_role("button", name="Copy").click()
        assert clipboard(tab) == f"opspec run 'norm {n}'"
    reopen(tab)
    in_view(tab.locator(".chosen").get_by_text("report 3"))


@pytest.mark.parametrize("width", [390, 1300])
def test_a_comparison_starts_with_its_runs_and_with_what_was_mended(tab, comparison, width):
    tab.set_viewport_size({"width": width, "height": 800})
    tab.goto(comparison)
    before, now = tab.locator("#runs dd").all_text_contents()
    assert all(text in before for text in ("monday.json", "IREE 3.14.0", "2026-01-01 03:00"))
    assert all(text in now for text in ("tuesday.json", "IREE 3.15.0", "2026-01-02 03:00"))
    in_view(tab.locator("#runs"))
    in_view(tab.get_by_role("link", name="No longer fails"))
    tab.get_by_role("link", name="1 mended").click()
    expect(row(tab, "link[f32-cpu]")).to_have_text("mended link[f32-cpu] link.yaml · was crash")
    row(tab, "link[f32-cpu]").click()
    expect(tab.locator(".chosen")).to_contain_text("It no longer fails.")


def test_with_no_script_both_pages_say_what_failed(browser, address, comparison):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        for link, report in ((address, "report 1"), (comparison, "report 0")):
            page.goto(link)
            text = page.locator("body").inner_text()
            assert report in text and "opspec run 'norm" in text
            page.locator(".causes summary").first.click()
            assert "norm.yaml::norm[f16-N3-vulkan]" in page.locator("body").inner_text()


SPECS = {
    "cast": "inputs: {x: 'f32[4]'}\ngraph: {y: 'convert(x, f16)'}",
    "plain": "inputs: {x: 'f32[4]'}\ngraph: {y: x + x}",
    "swept": "sweep: {T: [f32, f16], U: [f16, i8]}\n"
    "inputs: {x: 'T[4]'}\ngraph: {y: 'convert(x, U)'}",
}


def write_specs(project):
    for name, text in SPECS.items():
        project.write(f"specs/{name}.yaml", text)


def test_the_dtype_filter_selects_what_the_option_does(tab, quick):
    write_specs(quick)
    quick.opspec("run", "specs", "--html", "report.html")
    tab.goto((quick.path / "report.html").as_uri())
    for dtype, count in {"f16": 4, "f32": 4, "i8": 2}.items():
        lines = quick.opspec(
            "run", "specs", "--dtype", dtype, "--collect-only", "-q"
        ).output.splitlines()
        selected = [line.partition("::")[2] for line in lines if "::" in line]
        tab.get_by_label("dtype").select_option(dtype)
        assert sorted(names(tab)) == sorted(selected) and len(selected) == count


def test_both_pages_start_with_what_a_run_left_out(tab, quick):
    write_specs(quick)
    run = ("run", "specs", "--target", "cpu,vmvx", "-k", "plain and cpu")
    assert quick.opspec(*run, "--json", "old.json").status == 0
    assert quick.opspec(*run, "--json", "new.json", "--html", "report.html").status == 0
    assert quick.opspec("compare", "old.json", "new.json", "--html", "changes.html").status == 0
    tab.set_viewport_size({"width": 390, "height": 800})
    pages = {"report": "Green, but -k left out 11 tests", "changes": "in what was judged"}
    for name, headline in pages.items():
        tab.goto((quick.path / f"{name}.html").as_uri())
        in_view(tab.get_by_role("heading", name=headline))
        expect(tab.locator("header")).not_to_have_class("passed")
        for text in ("-k left out 11 tests", "no test was left on vmvx", "-k 'plain and cpu'"):
            in_view(tab.locator("header").get_by_text(text).first)
