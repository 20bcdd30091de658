"""Turns findings into words.

Users' known failures match on these words, so a fault's text may gain a line, and no line changes.
"""

import dataclasses
import signal
from collections.abc import Iterable, Sequence

from opspec.base.sizes import format_size
from opspec.result import findings as f


def format_findings(findings: Iterable[f.Finding]) -> str:
    return "\n".join(filter(None, map(format_finding, findings)))


def format_finding(finding: f.Finding) -> str:
    if isinstance(finding, f.OtherFailureKnown):
        return _format_mismatch(finding)
    if isinstance(finding, f.OfLayers):
        text = format_layers(finding)
    else:
        text = _format_fault(finding) if isinstance(finding, f.Fault) else _format_aside(finding)
    text = f"note: {text}" if finding.role == "note" else text
    return f"{finding.location}: {text}" if finding.location else text


def format_headline(findings: Sequence[f.Finding], lines: int = 1) -> str:
    """The start of what went wrong, less the place and the node at which it did."""
    faults = [f.drop_location(each) for each in findings if each.role == "fault"]
    if faults and isinstance(first := faults[0], f.Diagnostic):
        op = first.subject.partition(" ")[0]
        faults[0] = dataclasses.replace(first, text=first.text.removeprefix("error: "), subject=op)
    return "; ".join(format_findings(faults).splitlines()[:lines])


def format_death(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by {signal.Signals(-code).name if -code < 32 else -code}"


def format_percent(share: float) -> str:
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _format_fault(fault: f.Fault) -> str:
    match fault:
        case f.Diagnostic(text, subject):
            return f"{subject}: {text}" if subject else text
        case f.Died(who, code, log):
            return f"{who} {format_death(code)}\n{log}".strip()
        case f.TimedOut(who, seconds):
            return f"{who} did not finish in {seconds:g} s (--timeout)"
        case f.WrongValues():
            scope = [f"it is computed in {fault.scope}"] if fault.scope else []
            lines = [_format_head(fault), *_format_pattern(fault), *scope, *_tabulate(fault)]
            return "\n  ".join(lines)
        case f.Unchecked(output, size, count, why, advice):
            head = f"{format_percent(count / size)} of {output} is unchecked"
            return f"{head} ({count:,} of {size:,} elements): {why}\n  {advice}".rstrip()
        case f.WroteOutside(tensor, before, between, after):
            sides = {"before the start": before, "between the elements": between}
            sides["past the end"] = after
            places = [f"{n:,} element{'s' * (n > 1)} {side}" for side, n in sides.items() if n]
            return f"the kernel wrote {' and '.join(places)} of {tensor}"
        case f.TooLarge(needed, limit):
            return f"needs about {format_size(needed)}, over --max-memory {format_size(limit)}"
        case f.NoDevice(why, is_required=True):
            return f"there is {why}\nwith --no-require-device, such a target is only compiled"
        case f.NoDevice(why):
            return f"compiled, not run: {why}"
        case f.StaleEntry(status, reason):
            hint = "narrow or drop the entry: opspec known-failures update"
            return f"listed as a known failure, but it {status} ({reason})\n{hint}"
        case _:
            return _format_buffer_fault(fault)


def _format_buffer_fault(fault: f.ChangedInput | f.NotInPlace | f.UnequalBits) -> str:
    elements = f"{fault.count:,} of {fault.size:,} elements"
    match fault:
        case f.ChangedInput(name):
            return f"the kernel wrote to its input {name}, and changed {elements}"
        case f.NotInPlace(output, name):
            return f"{output} is right, but not in the buffer of {name}: {elements} differ there"
        case f.UnequalBits(output):
            return f"{output}: {elements} differ between two runs (--twice)"


def _format_aside(aside: f.Aside) -> str:
    match aside:
        case f.FurtherData(name, about):
            return f"with the data set '{name}'{f' ({about})' if about else ''}:"
        case f.SecondCall():
            return "on a second call with the same inputs, after a first that was right:"
        case f.PassedAlone():
            doubt = "the kernel may race, or read stale memory"
            return f"it passed when compiled alone and run again: {doubt}"
        case f.EagerIsWrong(framework):
            how = "the reference, run eagerly, fails on the same data"
            return f"{framework} is itself wrong here: {how}"
        case f.Inherited(liberty, meaning, ops):
            head = f"the reference's eager result needs {liberty} in {', '.join(ops)}"
            return f"{head}, so the kernel too may {meaning}"
        case f.WouldPass(liberties, is_argument):
            names = ",".join(liberties)
            head = "it would pass with " + (
                f'allow="{names}"' if is_argument else f"--allow {names}"
            )
            return f"{head}: the kernel may then {', and '.join(liberties.values())}"
        case f.Overwrote(inputs):
            return f"the kernel wrote to {', '.join(inputs)}, as the liberty overwrite allows"
        case f.FrontEndNotJudged(why):
            return f"IREE's front end was not judged, since the reference comes after it ({why})"
        case f.AlsoFails(data_sets):
            return f"it also fails with the data: {', '.join(data_sets)}"
        case f.Remark(text):
            return text
        case f.OtherFailureKnown():
            return _format_mismatch(aside)


def format_layers(aside: f.OfLayers) -> str:
    match aside:
        case f.InLayers():
            return "with the values between its layers as further outputs:"
        case f.WrongLayer(name, ops, number, count, used, others):
            head = f"the first wrong layer is {name} ({', '.join(ops)}), number {number} of {count}"
            how = "wrong" if used >= f.LARGEST_FIGURE else f"{max(used, 1.01):.3g} tolerances off"
            later = f"; {len(others)} more {'are' if others[1:] else 'is'} wrong" if others else ""
            return f"{head}: it is {how} for the device's own inputs to it{later}"
        case f.NoWrongLayer(count):
            return (
                f"each of its {count} layers is right when the values between them are outputs "
                "too, so the fault may lie in how they are fused, or share memory"
            )
        case f.JudgedByLayers(count, is_conclusive=True):
            return f"also judged by layers: none of {count} is wrong"
        case f.JudgedByLayers(count):
            return f"judged by layers, since the whole graph is inconclusive: all {count} are right"
        case f.UncheckedLayer(name, ops, why):
            return f"the layer {name} ({', '.join(ops)}) is inconclusive: {why}"
        case f.Strays(output, written, layered):
            return (
                f"the layers do not vouch for {output}: as written it is {written:.2g} of its size "
                f"from the reference (RMS), and {layered:.2g} when it is run in layers"
            )
        case f.LayersLeftOut(why):
            return f"it could not be judged by layers ({why})"


def _format_mismatch(known: f.OtherFailureKnown) -> str:
    pinned = "\n  ".join(["this is not what the known failure pins:", *known.differences])
    pointer = f"{known.location}: a different failure is known for this case"
    return "\n".join([pinned] * bool(known.differences) + [pointer] * bool(known.location))


def _format_head(wrong: f.WrongValues) -> str:
    subject, against = f"{wrong.output} {wrong.type}", wrong.source and f" by {wrong.source}"
    if wrong.rule == "rms":
        error = "inf" if wrong.measured >= f.LARGEST_FIGURE else f"{wrong.measured:.3g}"
        return f"{subject}: the RMS error{against} is {error}, over {wrong.limit:.3g}"
    if wrong.rule == "together":
        return (
            f"{subject}: no one element is wrong, but together they are: they use "
            f"{wrong.measured:.0%} of their tolerance (RMS), and roundings explain at most "
            f"{wrong.limit:.0%}"
        )
    if wrong.rule == "gain":
        return (
            f"{subject}: no one element is wrong, but together they are {abs(wrong.measured):.2%} "
            f"too {'large' if wrong.measured > 0 else 'small'}, and roundings explain at most "
            f"{wrong.limit:.2%}"
        )
    verb = "is" if wrong.count == 1 else "are"
    head = f"{subject}: {wrong.count:,} of {wrong.size:,} elements {verb} wrong{against}"
    return ", ".join(filter(None, [head, wrong.region]))


def _format_pattern(wrong: f.WrongValues) -> list[str]:
    texts = {
        "nan": "each is NaN",
        "nan_as_before": (
            "each is NaN, as the buffer was before the call: computed so, or never written"
        ),
        "unwritten": "each holds what the buffer did before the call: they were never written",
        "zero": "each is zero",
        "false": "each is false",
        "scaled": f"each is {wrong.factor:.3g} times what it should be",
    }
    return [texts[wrong.pattern]] if wrong.pattern else []


def _tabulate(wrong: f.WrongValues) -> list[str]:
    if not wrong.worst:
        return []
    rows = [("index", "got", "expected", "allowed")]
    rows += [(str(list(each.index)), each.got, each.expected, each.allowed) for each in wrong.worst]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
