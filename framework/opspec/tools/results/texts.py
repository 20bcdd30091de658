"""A comparison for a terminal, and as Markdown for a CI job's summary."""

import re
from collections.abc import Iterator, Sequence

from opspec.base.markdown import format_code_block
from opspec.result.kinds import MARKDOWN_MARK
from opspec.tools.results.causes import Group
from opspec.tools.results.changes import RunChanges

# GitHub takes 1 MiB of summary. The HTML page has every test.
_MOST_GROUPS, _MOST_TESTS, _LONGEST_REPORT = 30, 3, 2000


def format_groups(groups: Sequence[Group], most: int) -> list[str]:
    shown = groups[:most]
    width = max((len(f"{len(group.results):,}") for group in shown), default=0)
    lines = [f"  {len(group.results):>{width},}  {_flatten_text(str(group))}" for group in shown]
    return lines + [f"  {rest}" for rest in _summarize_rest(groups, most)]


def format_text(comparison: RunChanges) -> str:
    lines = list(comparison.notes)
    for section in comparison.sections:
        lines += ["", f"{section.count:,} {section.name}:"]
        heads = format_groups(section.groups, _MOST_GROUPS)
        for head, group in zip(heads, section.groups[:_MOST_GROUPS], strict=False):
            lines += [head, *(f"        {test}" for test in _list_tests(group, comparison))]
        lines += heads[_MOST_GROUPS:]
    account = (line for line in comparison.account.format_lines() if line != comparison.verdict)
    ending = [*account, comparison.totals, comparison.verdict]
    return "\n".join([*lines, "", *filter(None, ending)]).strip("\n")


def format_markdown(comparison: RunChanges) -> str:
    parts = [MARKDOWN_MARK, f"## {comparison.verdict}", comparison.totals]
    parts += [f"**Incomplete:** {_quote_as_code(doubt)}" for doubt in comparison.doubts]
    account = comparison.account
    faults = (each for each in account.faults if each != comparison.verdict)
    notes = [account.totals, *account.reservations, *faults, *comparison.notes]
    parts.append("\n".join(f"- {_quote_as_code(note)}" for note in notes))
    for section in comparison.sections:
        parts.append(f"### {section.count:,} {section.name}")
        for group in section.groups[:_MOST_GROUPS]:
            tests = [f"  - {_quote_as_code(test)}" for test in _list_tests(group, comparison)]
            parts.append(
                "\n".join([f"- **{len(group.results):,}** {_quote_as_code(str(group))}", *tests])
            )
            first = group.results[0]
            if section.name == "broke" and first.fails:
                report = "\n".join([first.message[:_LONGEST_REPORT], first.rerun])
                parts.append(
                    re.sub("(?m)^", "  ", format_code_block(report.replace("\r", ""), "text"))
                )
        parts += _summarize_rest(section.groups, _MOST_GROUPS)
    return "\n\n".join(filter(None, parts)) + "\n"


def _list_tests(group: Group, comparison: RunChanges) -> Iterator[str]:
    for each in group.results[:_MOST_TESTS]:
        yield _flatten_text(": ".join(filter(None, [each.id, comparison.remarks.get(each.id)])))
    if (more := len(group.results) - _MOST_TESTS) > 0:
        yield f"and {more:,} more"


def _summarize_rest(groups: Sequence[Group], most: int) -> Iterator[str]:
    if rest := groups[most:]:
        yield f"and {sum(len(group.results) for group in rest):,} in {len(rest):,} smaller groups"


def _flatten_text(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def _quote_as_code(text: str) -> str:
    """Users' text, which must not be read as Markdown."""
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {_flatten_text(text)} {ticks}"
