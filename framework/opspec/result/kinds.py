"""The kinds of report, and what tells each from a file that it must not replace."""

from opspec.base.outputs import FileKind

RESULTS = FileKind("a run's results", ('"opspec-results"',))
# One run's results are what `merge` reads. Before 0.2, a merged file only had several runs.
MERGED_RESULTS = FileKind(
    "an earlier merge's results",
    (
        r'"opspec-results",\s*"version": \d+,\s*"account"',
        r'"opspec-results"(?s:.*)"opspec": "(?s:.*)"opspec": "',
        r'"opspec-results"(?s:.*)"ending": "not merged',
    ),
)
_COMPARING = "[^<]*(broke|vanished)"
PAGE = FileKind("a run's page", (f"<title>opspec: (?!{_COMPARING})",))
COMPARISON_PAGE = FileKind("a comparison's page", (f"<title>opspec: {_COMPARING}",))
JUNIT = FileKind("a JUnit report", (r"\A\s*(<\?xml[^>]*>\s*)?<testsuites?\b",))
OUR_JUNIT = FileKind("a JUnit report of specs", (r'\A<\?xml(?s:.*)<property name="opspec\.',))
MARKDOWN_MARK = "<!-- opspec compare -->"
COMPARISON = FileKind("a comparison", (MARKDOWN_MARK,))
TIMINGS = FileKind("the times of `opspec bench`", ('"opspec-bench"',))
