"""Results as `--json` writes them, with no run."""

import re

from opspec.result.account import Account, Gap
from opspec.result.format import Result, Results, RunRecord, TargetFacts

_STAGES = {"compile_error": "compile", "compiled": "compile", "crash": "run", "bad_spec": "spec"}


def result(status="passed", spec="a.yaml", dtype="f32", target="cpu", n=None, **fields):
    """`known` stands for a wrong result that is listed."""
    if status == "known":
        status, fields = "known_failure", {"reason": "It rounds twice.", **fields}
        fields = {"found": "wrong_result", "entries": ["k.yaml:2"], **fields}
    found = fields.setdefault("found", "passed" if status == "unexpected_pass" else status)
    fields.setdefault("stage", _STAGES.get(found, "compare"))
    case = f"{spec.removesuffix('.yaml')}[{dtype}{'' if n is None else f'-N{n}'}"
    fields.setdefault(
        "headline", re.sub(r"^\S+:\d+:\d+: (error: )?", "", fields.get("message", ""))
    )
    fields = {"name": f"{case}-{target}]", "case": f"{case}]", **fields}
    return Result(status=status, spec=spec, dtype=dtype, target=target, **fields)


def run_of(*results, compiler="IREE 3.14.0", sweeps=None, **fields):
    """`sweeps` has each swept target's values."""

    def facts(name):
        sweep = (sweeps or {}).get(name, {})
        family = name.partition("+")[0] if sweep else ""
        return TargetFacts(compiler=compiler, device="a CPU", flags=[], family=family, sweep=sweep)

    run = {"opspec": "0.1.0", "started": "2026-01-01T03:00:00Z", "seconds": 1, "options": []}
    run |= {"exit_status": int(any(each.is_red for each in results)), "ending": ""}
    account = Account()
    for each in results:
        account.record(each.target, each.status)
        if each.target:
            account.ask(each.target)
    if ending := fields.get("ending"):
        account.gaps.append(Gap(*ending.split(": ", 1), status=fields.get("exit_status", 2)))
    run["account"] = account
    targets = {name: facts(name) for name in sorted({each.target for each in results} - {""})}
    return Results.of(
        [RunRecord(**run | fields, targets=targets, count=len(results))], list(results)
    )
