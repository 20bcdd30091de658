"""The pass in which the compiler fails, crashes or hangs."""

from opspec.tools.explain.dumps import compile_with_dumps
from opspec.tools.explain.subject import Conclusion, FailingCase

_PATIENCE = 20.0  # seconds, for a compile that is known to hang
_BRIEFLY = ("--mlir-print-ir-after-failure", "--mlir-elide-elementsattrs-if-larger=16")


def find_failing_pass(failing: FailingCase) -> Conclusion:
    status, timeout = failing.outcome.status, failing.runner.options.timeout
    seconds = min(timeout, _PATIENCE) if status == "timeout" else timeout
    log = compile_with_dumps(failing, seconds, "--mlir-print-ir-before-all", *_BRIEFLY)
    failed = [each for each in log.dumps if each.failed]
    if log.timed_out and log.silent_seconds < seconds / 3:
        return Conclusion(f"The compiler was still going from pass to pass after {seconds:g} s.")
    if not log.dumps:
        return Conclusion("The compiler fails before its first pass.")
    if status == "compile_error" and not failed:
        return Conclusion("No pass fails: the error comes as the compiler writes the module.")
    # The innermost pass is the first to fail, and the last to have started.
    name = (failed[0] if failed else log.dumps[-1]).name
    flags = (f"--mlir-print-ir-before={name}", "--mlir-print-ir-module-scope")
    dumps = compile_with_dumps(failing, seconds, *flags, "--mlir-print-ir-after-failure").dumps
    end = next((n for n, each in enumerate(dumps) if each.failed), len(dumps))
    files = {"before.mlir": dumps[end - 1].text()} if end else {}
    verb = {"timeout": "hangs", "crash": "crashes"}.get(status, "fails")
    command = failing.command("--mlir-disable-threading", *flags)
    return Conclusion(f"The compiler {verb} in the pass `{name}`.", files, command)
