import json
import re

import pytest
from click.testing import CliRunner

from opspec.cli import main
from opspec.result.format import read_results
from opspec.tools.results.changes import compare
from opspec.tools.results.texts import format_markdown
from runs import result, run_of

OTHER = result(spec="other.yaml")


def wrong(status="wrong_result", count=10, **fields):
    figures = [{"output": "y", "data_set": "given", "size": 100, "count": count}]
    return result(status, wrong=figures, **fields)


@pytest.fixture
def opspec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*words, **files):
        for name, run in files.items():
            (tmp_path / name).write_text(run.text())
        return CliRunner().invoke(main, words, catch_exceptions=False)

    return invoke


@pytest.mark.parametrize(
    ("then", "now", "section"),
    [
        (result(), wrong(), "broke"),
        (result(), wrong("known"), "broke"),
        (result(), result("inconclusive"), "broke"),
        (result(), result("too_weak"), "broke"),
        (result(), result("compiled"), "broke"),
        (result(), result("unsupported"), "broke"),
        (result("compiled"), result("known", found="compile_error"), "broke"),
        (result("skipped"), wrong(), "broke"),
        (None, wrong(), "broke"),
        (wrong(), result("compiled"), "broke"),
        (wrong("known"), wrong(entries=["k.yaml:2"]), "broke"),
        (wrong("known"), wrong(count=90), "broke"),
        (wrong("known", intermittent=True), result("compiled"), "broke"),
        (wrong(), result(), "mended"),
        (wrong("known"), result(), "mended"),
        (wrong("known"), result("unexpected_pass"), "mended"),
        (result("compile_error"), result("compiled"), "mended"),
        (wrong("known"), wrong(), "changed"),
        (wrong(), wrong("known"), "changed"),
        (wrong(), wrong(count=90), "changed"),
        (wrong(), result("crash"), "changed"),
        (result("compiled"), result(), "changed"),
        (result("compiled"), wrong("known"), "changed"),
        (result(), wrong("known", intermittent=True), "changed"),
        (wrong("known", intermittent=True), result(), "changed"),
        (result(), result(warnings=["zeros would pass"]), "changed"),
        (result(used=0.1), result(used=0.6), "use much more of their tolerance"),
        (None, result(), "appeared"),
        (None, wrong("known"), "appeared"),
        (wrong(), None, "vanished"),
        (result(used=0.01), result(used=0.1), None),
        (result(used=0.6), result(used=0.99), None),
        (wrong(), wrong(count=12), None),
        (result("crash", message="at 0x12"), result("crash", message="at 0x34"), None),
    ],
)
def test_each_change_has_its_section(then, now, section):
    comparison = compare(*(run_of(OTHER, *filter(None, [each])) for each in (then, now)))
    sections = [(each.name, each.count) for each in comparison.sections]
    assert sections == ([(section, 1)] if section else [])
    assert comparison.exit_status == (section in ("broke", "vanished"))


def test_a_spec_that_cannot_be_read_breaks_and_is_mended():
    bad = result("bad_spec", target="", name="a", case="")
    good, broken = run_of(OTHER, result()), run_of(OTHER, bad)
    assert compare(good, broken).totals == "1 broke, 1 vanished, 1 as before"
    assert compare(broken, good).totals == "1 mended, 1 appeared, 1 as before"


@pytest.mark.parametrize(
    ("then", "now"), [(["cpu"], ["cpu-o3"]), (["cpu", "ort@1.20"], ["cpu", "ort"])]
)
def test_a_target_is_followed_to_its_new_name(then, now):
    old = run_of(*(result(target=name) for name in then))
    new = run_of(*(result(target=name) for name in now[:-1]), wrong(target=now[-1]))
    comparison = compare(old, new)
    assert [each.name for each in comparison.sections] == ["broke"]
    assert f"the target was {then[-1]}, and is {now[-1]}" in comparison.notes


def test_every_report_names_what_broke_and_how_the_runs_differ(opspec, tmp_path):
    old = run_of(result(), OTHER, compiler="IREE 3.10.0")
    new = run_of(wrong(message="7 are wrong", rerun="opspec run a"), OTHER, options=["--seed=2"])
    ended = opspec("compare", "old", "new", "--markdown=c.md", "--html=c.html", old=old, new=new)
    assert ended.exit_code == 1 and ended.output.endswith("1 broke, 1 as before\n1 broke\n")
    for text in (ended.output, *((tmp_path / name).read_text() for name in ("c.md", "c.html"))):
        assert "a.yaml::a[f32-cpu]: was passed" in text
        assert "IREE 3.10.0, now IREE 3.14.0" in text and "the options gained --seed=2" in text


WHOLE = run_of(result(), OTHER).text()


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize(
    ("text", "why"),
    [
        (None, "cannot read"),
        ("", "it is empty"),
        (WHOLE[:-40], "damaged"),
        ("[" * 100_000, "damaged"),
        (re.sub(r'\n\{"spec":"a.yaml".*', "", WHOLE), "had 2 results, and it has 1"),
        (WHOLE.replace(':"passed"', ':"pased"'), "results.0.status"),
        (WHOLE.replace('"version": 1', '"version": 2'), "upgrade opspec"),
        ('{"format": "opspec-bench"}', "opspec bench --compare"),
        (run_of(result(), ending="cut short: interrupted").text(), "cut short: interrupted"),
        (run_of(result(), shard=(2, 3)).text(), "shards 1/3, 3/3 are missing"),
        (run_of(result(spec="b.yaml")).text(), "no case in common"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_never_read_as_nothing_broke(opspec, tmp_path, side, text, why):
    good = run_of(result(), OTHER)
    words = ["compare", "old", "new", "--markdown=c.md"]
    assert "Nothing broke" in opspec(*words, old=good, new=good).output
    (tmp_path / side).unlink() if text is None else (tmp_path / side).write_text(text)
    ended = opspec(*words)
    assert ended.exit_code == 2
    for report in (ended.output, (tmp_path / "c.md").read_text()):
        assert why in report and "Nothing broke" not in report


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_be_saved_in_another_way(tmp_path, encoding):
    text = json.dumps(json.loads(WHOLE), indent=2, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "a.json").write_text(text, encoding)
    assert read_results(tmp_path / "a.json").text() == WHOLE


def test_users_text_stays_text_in_markdown():
    text = "`` <img src=x>\n```\n# heading"
    now = result("compile_error", spec=text, message=text)
    markdown = format_markdown(compare(run_of(OTHER), run_of(OTHER, now)))
    outside = re.sub(r"(?s)(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", markdown)
    assert "<img" in markdown and "<img" not in outside and "heading" not in outside


def test_a_file_that_is_no_report_is_left_alone(opspec, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    good = run_of(result())
    for words in (("compare", "a", "a", "--markdown"), ("merge", "a", "--json")):
        assert "left alone" in opspec(*words, "README.md", a=good).output
    assert (tmp_path / "README.md").read_text() == "mine"


BAD_SPEC = result("bad_spec", "bad.yaml", target="", name="bad", case="")
FIRST = run_of(result(), BAD_SPEC, shard=(1, 2))


def test_shards_and_machines_merge(opspec, tmp_path):
    files = {"a": FIRST, "b": run_of(OTHER, BAD_SPEC, shard=(2, 2))}
    files["gpu"] = run_of(wrong(target="cuda"), options=["--target=cuda"])
    ended = opspec("merge", *files, "--json=all.json", "--html=all.html", **files)
    assert ended.exit_code == 0
    assert ended.output == "2 passed, 1 wrong result, 1 bad spec\njudged 3 of 3 tests\n"
    assert [each.run for each in read_results(tmp_path / "all.json").results] == [0, 2, 0, 1]
    assert "<title>opspec: 2 failed<" in (tmp_path / "all.html").read_text()
    assert opspec("compare", "all.json", "all.json").exit_code == 0


@pytest.mark.parametrize(
    ("second", "why"),
    [
        (run_of(OTHER, shard=(2, 2), options=["--target=cuda"]), "shard 2/2 is missing"),
        (run_of(OTHER, shard=(2, 2), ending="cut short: killed"), "killed (shard 2/2)"),
        (run_of(OTHER, shard=(2, 2), compiler="IREE 3.10.0"), "not parts of one run"),
        (run_of(OTHER, shard=(2, 2), options=["--seed=1"]), "no options and b with --seed=1"),
        (FIRST, "both have a.yaml::a[f32-cpu]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_merge_that_is_not_whole_leaves_no_file_that_seems_so(opspec, second, why):
    assert (
        opspec("merge", "old", "--json=all", old=run_of(result(), OTHER, BAD_SPEC)).exit_code == 0
    )
    ended = opspec("merge", "a", "b", "--json=all", a=FIRST, b=second)
    assert ended.exit_code == 2 and why in ended.output
    compared = opspec("compare", "old", "all")
    assert compared.exit_code == 2 and why in compared.output
