"""Runs ONNX's node tests as they stand, and each that does not pass again with the system alone.

Alone, that is ONNX Runtime's Python package, or iree-import-onnx, iree-compile and
iree-run-module, and the rule is ONNX's own: the stored values, within 1e-7 + 1e-3 of each.
"""

import json
import multiprocessing
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import onnx
from onnx import numpy_helper
from onnx_node_cases import build, cause_of, print_groups
from tqdm import tqdm

from opspec.backends.iree.devices import format_signature
from opspec.cli.commands.running import open_runner
from opspec.errors import SpecError
from opspec.frontends.opening import open_spec
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import dtype_of


def read_stored(folder, kind):
    files = sorted(folder.glob(f"test_data_set_0/{kind}_*.pb"), key=lambda f: (len(f.name), f))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def run_onnxruntime(folder, inputs, expected):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    binding, outputs = session.io_binding(), [np.zeros_like(y) for y in expected]
    if all(x.dtype.isbuiltin == 1 for x in (*inputs, *expected)):
        names = (each.name for each in session.get_inputs())
        return session.run(None, dict(zip(names, inputs, strict=True)))
    for bind, declared, arrays in (
        (binding.bind_input, session.get_inputs(), inputs),
        (binding.bind_output, session.get_outputs(), outputs),
    ):
        for each, x in zip(declared, arrays, strict=True):
            code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
            bind(each.name, "cpu", 0, code, x.shape, x.ctypes.data)
    session.run_with_iobinding(binding)
    return outputs


def run_iree(folder, inputs, expected, flags, device):
    from iree.compiler.tools.import_onnx import __main__ as importer

    with tempfile.TemporaryDirectory() as scratch:
        mlir, module = f"{scratch}/model.mlir", f"{scratch}/model.vmfb"
        importer.main(importer.parse_arguments([str(folder / "model.onnx"), "-o", mlir]))
        run = ["iree-run-module", f"--module={module}", f"--device={device}"]
        for n, x in enumerate(inputs):
            x.tofile(file := f"{scratch}/input{n}.bin")
            run.append(f"--input={format_signature(TensorType(dtype_of(x), x.shape))}=@{file}")
        files = [f"{scratch}/output{n}.bin" for n in range(len(expected))]
        run += [f"--output=@{file}" for file in files]
        for command in (["iree-compile", mlir, "-o", module, *flags], run):
            subprocess.run(command, check=True, capture_output=True, timeout=60)
        pairs = zip(files, expected, strict=True)
        return [np.fromfile(file, y.dtype).reshape(y.shape) for file, y in pairs]


def check_alone(folder, run, *arguments):
    """For a process of its own, whose exit status says whether the test passed."""
    try:
        inputs, expected = read_stored(folder, "input"), read_stored(folder, "output")
        for got, y in zip(run(folder, inputs, expected, *arguments), expected, strict=True):
            assert (got.shape, got.dtype) == (y.shape, y.dtype)
            rtol = 2**-6 if y.dtype.name == "bfloat16" else 1e-3
            np.testing.assert_allclose(got.astype(np.float64), y.astype(np.float64), rtol, 1e-7)
    except Exception:
        raise SystemExit(1) from None


def passes_alone(folder, target):
    is_iree = target.backend.release_option == "iree"
    how = (run_iree, target.flags, target.device.uri) if is_iree else (run_onnxruntime,)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "onnxruntime", "iree.compiler.ir"])
    process = context.Process(target=check_alone, args=(folder, *how))
    process.start()
    process.join()
    return process.exitcode == 0


def run_tests(folders, name, jobs, work):
    """By test: its status and message, and whether it passes alone if it does not pass here."""
    found, cases = {}, {}
    for folder in folders:
        try:
            cases[folder] = open_spec(folder / "model.onnx").cases()[0]
        except SpecError as error:
            found[folder.name] = {"status": "bad_spec", "message": error.rule}
    runner, (target,) = open_runner(work, target=[name], jobs=jobs, known_failures=False)
    with runner:
        results = tqdm(runner.run_all([*cases.values()], [target]), name, len(cases), disable=None)
        for folder, (outcome,) in zip(cases, results, strict=True):
            found[folder.name] = {"status": outcome.status, "message": outcome.message}
    doubtful = [f for f in cases if found[f.name]["status"] not in ("passed", "bad_spec")]
    for folder in tqdm(doubtful, "alone", disable=None):
        found[folder.name]["passes_alone"] = passes_alone(folder, target)
    return found


def report(name, found):
    groups = {key: defaultdict(list) for key in ("passed", "bad_spec", False, True)}
    for test, each in found.items():
        cause = f"{each['status']}: {cause_of(each['message'])}"
        cause = each["status"] if each.get("passes_alone") is False else cause
        groups[each.get("passes_alone", each["status"])][cause].append(test)
    counts = {key: sum(map(len, group.values())) for key, group in groups.items()}
    print(f"{name}: {counts['passed']} of {len(found)} passed")
    for key, title in {
        "bad_spec": "have no reference",
        False: "fail with that system alone too",
        True: "pass with that system alone",
    }.items():
        print(f"{counts[key]} {title}")
        print_groups(groups[key])


@click.command(help=__doc__)
@click.argument("listed", metavar="[LIST]", required=False, type=click.File(encoding="utf-8-sig"))
@click.option("--target", "targets", multiple=True, default=["onnxruntime", "cpu"], help="repeats")
@click.option(
    "--work",
    type=click.Path(file_okay=False, path_type=Path),
    help="keeps the test folders and each target's results here; a test that has one is not run",
)
@click.option("--jobs", type=click.IntRange(1))
def main(listed, targets, work, jobs):
    wanted = list(dict.fromkeys(listed.read().split())) if listed else []
    with tempfile.TemporaryDirectory() as scratch:
        work = work or Path(scratch)
        if not (tests := work / "onnx-node-cases").exists():
            build(tests, wanted)
        folders = [tests / name for name in wanted] or sorted(tests.iterdir())
        for name in targets:
            file = work / f"{name.replace(':', '-')}.json"
            found = json.loads(file.read_text()) if file.exists() else {}
            found |= run_tests([f for f in folders if f.name not in found], name, jobs, work)
            file.write_text(json.dumps(found, indent=1))
            report(name, {folder.name: found[folder.name] for folder in folders})


if __name__ == "__main__":
    main()
