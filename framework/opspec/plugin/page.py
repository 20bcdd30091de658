"""The HTML report."""

from opspec.plugin.records import Record


def render(records: list[Record]) -> str:
    raise NotImplementedError
