"""The kinds of report, and what tells each from a file that it must not replace."""

from opspec.base.outputs import Kind

RESULTS = Kind("a run's results", ('"opspec-results"',))
# One run's results are what `merge` reads. Before 0.2, a merged file only had several runs.
MERGED_RESULTS = Kind(
    "an earlier merge's results",
    (
        r'"opspec-results",\s*"version": \d+,\s*"account"',
        r'"opspec-results"(?s:.*)"opspec": "(?s:.*)"opspec": "',
        r'"opspec-results"(?s:.*)"ending": "not merged',
    ),
)
_COMPARING = "[^<]*(broke|vanished)"
PAGE = Kind("a run's page", (f"<title>opspec: (?!{_COMPARING})",))
COMPARISON_PAGE = Kind("a comparison's page", (f"<title>opspec: {_COMPARING}",))
JUNIT = Kind("a JUnit report", (r"\A\s*(<\?xml[^>]*>\s*)?<testsuites?\b",))
OUR_JUNIT = Kind("a JUnit report of specs", (r'\A<\?xml(?s:.*)<property name="opspec\.',))
MARKDOWN_MARK = "<!-- opspec compare -->"
COMPARISON = Kind("a comparison", (MARKDOWN_MARK,))
TIMINGS = Kind("the times of `opspec bench`", ('"opspec-bench"',))
