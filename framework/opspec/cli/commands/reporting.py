"""How the commands that judge end, and how those with reports treat the old ones."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import click

from opspec.base.outputs import FileKind, Output, require_distinct
from opspec.errors import OpspecError
from opspec.result.account import Account, Command

REPORT = click.Path(path_type=Path, readable=False)
Reports = Mapping[str, Output]


def end_command(command: Command, account: Account) -> NoReturn:
    """Prints the account, and exits with its status."""
    bad = {*account.faults, *map(str, account.gaps)}
    for line in account.format_lines():
        click.echo(line, err=line in bad)
    raise SystemExit(account.exit_status(command))


class ReportingCommand(click.Command):
    """Removes its old reports first, so that none stands for the new ones if it fails or dies.

    `kinds` names its options that take a report. In place of those it is called with `reports`.
    """

    def __init__(self, *arguments: Any, kinds: Mapping[str, FileKind], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._kinds = kinds

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)  # click uses them up
        try:
            return super().parse_args(ctx, args)
        except click.UsageError:
            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            super().parse_args(lenient, words)
            with contextlib.suppress(OpspecError):
                self._claim_reports(lenient.params, map(Path, lenient.args))
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            ctx.params["reports"] = self._claim_reports(ctx.params)
            return super().invoke(ctx)
        except OpspecError as error:  # 1 would say that something broke
            click.echo(error, err=True)
            ctx.exit(click.UsageError.exit_code)

    def _claim_reports(self, parameters: dict[str, Any], more: Iterable[Path] = ()) -> Reports:
        """Takes their paths out of the parameters. Every other path is an input."""
        paths = {name: parameters.pop(name, None) for name in self._kinds}
        values = (v for e in parameters.values() for v in (e if isinstance(e, tuple) else [e]))
        inputs = [*more, *(each for each in values if isinstance(each, Path))]
        reports = {
            name: Output(path, self._kinds[name], f"--{name}", inputs)
            for name, path in paths.items()
            if isinstance(path, Path)
        }
        require_distinct(reports.values())
        for output in reports.values():
            output.discard()
        return reports
