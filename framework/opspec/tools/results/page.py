"""The HTML pages. Each is one file that loads nothing, and says what failed without its script."""

from typing import Any
from urllib.parse import urlencode

import jinja2

from opspec.result.account import Account
from opspec.result.format import Results
from opspec.tools.results import heat_maps, listing, tallies
from opspec.tools.results.causes import Grouper, group_results
from opspec.tools.results.changes import RunChanges
from opspec.tools.results.merging import make_account


def render_run_page(run: Results) -> str:
    grouper, kinds = Grouper(run), group_results(run.results, tallies.classify_result)
    causes = {kind: grouper.by_cause(kinds.get(kind, [])) for kind in ("failed", "known")}
    by_target = group_results(
        (each for each in run.results if each.target), lambda each: each.target
    )
    targets = {name: target for each in run.runs for name, target in each.targets.items()}
    account = make_account(run)
    return _render(
        "run.html.jinja",
        runs=run.runs,
        account=account,
        gaps=list(map(str, account.gaps)),
        reservations=_list_reservations(run, account),
        exit_status=max(account.exit_status("run"), *(each.exit_status for each in run.runs)),
        total=tallies.count_outcomes(run.results),
        causes=causes,
        targets={
            name: (target, tallies.count_outcomes(by_target.get(name, [])))
            for name, target in targets.items()
        },
        columns=tallies.order_columns(run.results),
        matrix=tallies.build_matrix(run.results),
        bands=tallies.count_bands(run.results),
        listing=listing.list_run(run.results, [*causes["failed"], *causes["known"]]),
    )


def render_comparison_page(comparison: RunChanges) -> str:
    runs = [run for file in comparison.files if file.results for run in file.results.runs]
    compilers = {target.compiler for run in runs for target in run.targets.values()}
    return _render(
        "comparison.html.jinja",
        comparison=comparison,
        notes=[note for note in comparison.notes if note not in compilers],  # each run names those
        listing=listing.list_changes(comparison),
    )


def _list_reservations(run: Results, account: Account) -> list[str]:
    """Why a green says less than it seems to."""
    shard = run.runs[0].shard if len(run.runs) == 1 else None
    parts = [f"this is only shard {shard[0]}/{shard[1]}"] if shard and shard[1] > 1 else []
    return parts + account.reservations


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"share": listing.format_share, "thousands": "{:,}".format}
    environment.globals |= {
        "view": _link_to_tests,
        "cause_key": listing.cause_key,
        "heading_of": listing.heading_of,
        "count_outcomes": tallies.count_outcomes,
        "labels": tallies.KINDS,
        "legend": list(heat_maps.LEGEND.items()),
    }
    return environment.get_template(template).render(**values)


def _link_to_tests(**filters: str) -> str:
    return "#" + urlencode({name: value for name, value in filters.items() if value})
