"""Gives the results files of opspec 0.1 the keys that they lack. Those had only prose for them."""

import contextlib
import re
from collections import Counter
from typing import Any

_PLACE = re.compile(r"^.*?:\d+(:\d+)?: (error: )?|^error: ")
_NODE = re.compile(r"^(\w+) '\w+':")
_LONGEST_LINE = 1000  # the patterns take quadratic time


def add_later_keys(written: dict[str, Any]) -> None:
    """Changes it in place. What is damaged is left as it is, for the models to describe."""
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        for number, run in enumerate(written["runs"]):
            if "account" not in run:
                run["account"] = {}
                results = [each for each in written["results"] if each.get("run", 0) == number]
                run["account"] = _make_account(run, results)
                for each in results:
                    each["headline"] = _find_headline(each["found"], each.get("message", ""))


def _make_account(run: dict[str, Any], results: list[dict[str, Any]]) -> dict[str, Any]:
    ended: dict[str, Counter[str]] = {}
    for each in results:
        ended.setdefault(each.get("target", ""), Counter())[each["status"]] += 1
    asked = {target: counts.total() for target, counts in ended.items() if target}
    status = run["exit_status"]
    ending = run["ending"] or f"failed: a run ended with status {status}" * (status not in (0, 1))
    label, _, why = ending.partition(": ")
    gaps = [{"label": label, "why": why, "status": status}] if ending else []
    return {"asked": asked, "ended": ended, "gaps": gaps}


def _find_headline(status: str, message: str) -> str:
    lines = [line[:_LONGEST_LINE] for line in message.splitlines()[: 2 if status == "crash" else 1]]
    return "; ".join(_NODE.sub(r"\1:", _PLACE.sub("", line)) for line in lines)
