"""opspec run"""

import gc
from collections.abc import Sequence
from pathlib import Path

import click
import pytest

from opspec.base.interrupts import treat_signals_as_ctrl_c
from opspec.plugin.reports import claim_reports
from opspec.run.flags import FLAGS
from opspec_lowering.graph.errors import suggestion


class _Run(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        def value(settings: dict[str, str]) -> str:
            return settings.get("metavar") or "|".join(settings.get("choices", ()))

        with formatter.section("Options"):
            formatter.write_dl([(f"--{name} {value(s)}", s["help"]) for name, s in FLAGS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if {"-h", "--help"} & set(args):
            return super().parse_args(ctx, ["--help"])
        ctx.params["arguments"] = args  # pytest parses them
        return []


@click.command("run", cls=_Run, options_metavar="[PATH]... [OPTIONS]")
def command(arguments: Sequence[str]) -> None:
    """Run every spec or export under the paths, with pytest.

    All of pytest's options work too: -k, -m, -x, -n, --lf, --junitxml and the rest.
    """
    ours = ["-p", "opspec", "-o", "python_files=.none", "--opspec-command"]
    claim_reports([*ours, *translate_arguments(arguments)], Path.cwd())
    with treat_signals_as_ctrl_c():
        # Only once no old report can stand for this run; and before pytest would rewrite it.
        import opspec.plugin.specs  # noqa: F401

        gc.freeze()  # else pytest searches all our modules for garbage, several times, as it ends
        status = pytest.main([*ours, *translate_arguments(arguments)])
    if status == pytest.ExitCode.USAGE_ERROR:
        for hint in filter(None, map(_suggest_option, arguments)):
            click.echo(hint, err=True)
    raise SystemExit(int(status))


def _suggest_option(argument: str) -> str:
    """For an option that pytest may have refused."""
    name = argument.partition("=")[0]
    if name.startswith("--iree-"):
        return f"{name} is a compiler flag; pass it as --flag={argument}"
    if not name.startswith("--") or name[2:] in FLAGS:
        return ""
    slip = suggestion(name, (f"--{each}" for each in FLAGS))
    return slip and f"opspec has no option {name}{slip}"


def translate_arguments(arguments: Sequence[str]) -> list[str]:
    """Our options under their long names, each joined to its value, which may start with a dash."""
    translated, rest = [], iter(arguments)
    for argument in rest:
        name, equals, value = argument.removeprefix("--").partition("=")
        if not argument.startswith("--") or name not in FLAGS:
            translated.append(argument)
        elif FLAGS[name].get("action") in ("store_true", "store_false"):
            translated.append(f"--opspec-{name}{equals}{value}")
        else:
            given = value if equals else next(rest, None)
            translated.append(f"--opspec-{name}={given or ''}")  # an empty value is refused
    return translated
