from pathlib import Path

import pytest
from click.testing import CliRunner

from opspec.cli import main
from opspec.errors import SpecError
from opspec.frontends.miopen.spec import MiopenSpec
from opspec.frontends.yaml.spec import YamlSpec
from opspec_lowering.emit.linalg.module import Style

SMALL = "-n 2 -c 4 -H 7 -W 6 -k 8"
LOG = f"""
conv {SMALL} -p 1 -q 1 -u 2 -v 2 -g 2 -b 1
conv {SMALL} -p 1 -q 1 -u 2 -v 2 -g 2 -b 1 -t 1
convfp16 {SMALL} -m trans -u 2 -Y 1 -I NHWC -f CHWN -U fp8 -T bf8
convint8 {SMALL} -Z 1 -L 4 -b 1
convfp8 -n 64 -c 4 -H 40 -W 40 -k 8 -F 4
CBAInferfp16 {SMALL} -F 0 -M 0 -m 10 -A -1 -B 2 -O NHWC
CBAInfer {SMALL} -F 2 -M 1 -I NHWC
"""


def test_a_printed_spec_reads_back_as_the_commands_own_program(tmp_path):
    assert CliRunner().invoke(main, ["import", "miopen", "-", "-o", tmp_path], LOG).exit_code == 0
    cases = MiopenSpec(Path("log"), LOG.encode()).cases()
    assert len(cases) == len(list(tmp_path.glob("*.yaml"))) == 6
    for case in cases:
        a, b = case.program(), YamlSpec(tmp_path / f"{case.label}.yaml").cases()[0].program()
        assert a.mlir(Style(locations=False)) == b.mlir(Style(locations=False))
        assert [x.tobytes() for x in a.inputs.values()] == [x.tobytes() for x in b.inputs.values()]


def test_an_error_has_its_line():
    with pytest.raises(SpecError, match="log:2:1: -n must be a whole number"):
        MiopenSpec(Path("log"), b"conv -n 1\nconv -n 0").cases()
