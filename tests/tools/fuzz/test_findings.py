"""The findings of a campaign that is killed or meets a full disk."""

from disasters import Disasters, contents
from support import ROOT

CAMPAIGN = """
import math, sys
from pathlib import Path
sys.path.insert(0, {tests!r})
from faulty import cpu_with, make_runner, nodes
from opspec.tools.fuzz.campaign import Campaign
from opspec.tools.fuzz.graphs import GraphGenerator
from opspec_lowering.graph.dtypes import F32
cpu, generator = cpu_with(lambda p, _: nodes(p, "tanh")), GraphGenerator(0, ["tanh"], [F32])
setup = make_runner(), generator, [cpu]
Campaign(*setup, ["auto"], Path("findings"), math.inf).run(1)
"""


def test_a_finding_is_whole_or_absent_and_is_found_again(tmp_path):
    (folder := tmp_path / "work").mkdir()
    code = CAMPAIGN.format(tests=str(ROOT / "tests"))
    with Disasters(folder, code=code, preload=["opspec.cli.commands.fuzz"]) as disasters:
        assert disasters.run().status == 0
        whole = contents(folder)
        (spec,) = (name for name in whole if name.endswith(".yaml"))
        for struck in disasters.each(count=2):
            assert struck.status != 0
            assert all(data == whole.get(name, data) for name, data in contents(folder).items())
            assert disasters.run().status == 0
            assert contents(folder).items() <= whole.items() and spec in contents(folder)
