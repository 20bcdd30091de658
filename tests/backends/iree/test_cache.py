import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from disasters import Disasters, contents
from opspec.base.cache import Cache, Module, digest_bytes
from opspec.cli import main
from opspec.run.options import Options
from opspec.run.runner import Runner
from support import spec_of, target_named

SPEC = "sweep:\n  n: [2, 3]\ninputs:\n  x: i32[n]\ngraph:\n  y: x + x\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSPEC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles(text=SPEC, flags=(), seed=0, **options):
    """How many cases a run compiles. They must all pass."""
    with Runner(Options(jobs=1, **options)) as runner:
        target = target_named("vmvx", flags)
        results = runner.run_all(spec_of(text).cases(seed=seed), [target])
        assert {outcome.status for (outcome,) in results} == {"passed"}
        return runner.sessions.of(target).compiler.compiled


def test_only_what_changed_is_compiled_again():
    assert compiles() == 2
    assert compiles("# a comment moves every line\n" + SPEC, seed=5) == 0
    assert compiles(SPEC.replace("[2, 3]", "[4, 3, 2]")) == 1
    assert compiles(flags=["--iree-opt-level=O1"]) == 2
    assert compiles(cache=False) == 2


@pytest.mark.parametrize("part", ["modules", "entries"])
def test_a_damaged_file_is_a_miss(folder, part):
    compiles()
    for path in (folder / part).iterdir():
        path.write_bytes(path.read_bytes()[:-3] + b"\xff")
    (folder / part / "killed-in-mid-write.part").write_bytes(b"half")
    assert (compiles(), compiles()) == (2, 0)


def test_a_full_disk_is_no_cache(monkeypatch, folder):
    def full(path, data):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert compiles() == 2
    assert not list(folder.rglob("*.part"))


def test_runs_at_the_same_time_share_the_work():
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(compiles, [SPEC, SPEC])) == 2


def test_the_cap_drops_the_oldest(folder):
    cache = Cache(folder)
    keys = [letter * 64 for letter in "abc"]
    for key in keys:
        data = key[0].encode() * 100_000
        cache.put({key: Module(data, digest_bytes(data))})
    cache.prune(250_000)
    assert [key for key in keys if Cache(folder).get(key)] == keys[1:]
    assert cache.usage()[0] == 2
    cache.clear()
    assert cache.usage() == (0, 0)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install(folder, release):
    """As `pip install --target` leaves it."""
    for part in ("compiler", "runtime"):
        records = f"iree_base_{part}-{release}.dist-info"
        names = [f"iree/{part}/tool", f"../../bin/{part}", f"{records}/RECORD"]
        for name in names:
            path = folder / "iree" / release / name.removeprefix("../../")
            write(path, "".join(f"{each},,\n" for each in names))
    write(folder / "iree" / f"{release}.lock", "")


def clear():
    result = CliRunner().invoke(main, ["cache", "clear"])
    assert result.exit_code == 0, result.output
    return result.output


def test_clear_leaves_nothing_of_ours(folder):
    compiles()
    install(folder, "3.10.0")
    write(folder / "modules" / f"{'a' * 32}.part", "half")
    assert (clear().count("\n"), contents(folder)) == (1, {})


def test_clear_and_prune_leave_a_users_files(folder):
    for part in ("iree", "notes", "modules", "entries", "locks"):
        for name in ("mine", "film.part", "a" * 64, "3.10.0/tools/iree-compile"):
            write(folder / part / name, "mine")
            os.utime(folder / part / name, (0, 0))
        (folder / part / ("b" * 64)).symlink_to("mine")
    install(folder, "3.9.0")
    write(folder / "iree/3.9.0/iree/patch.diff", "mine")
    mine = contents(folder)
    compiles()
    Cache(folder).prune(0)
    assert contents(folder).items() >= mine.items()
    assert compiles() == 2
    install(folder, "3.11.0")
    assert "3.9.0\nWhat is left is" in clear()
    assert contents(folder) == mine


def test_a_killed_clear_leaves_no_half_of_a_release(folder):
    install(folder, "3.10.0")
    whole = contents(folder / "iree/3.10.0")
    with Disasters(folder, "cache", "clear", preload=["opspec.cli.commands.cache"]) as disasters:
        for struck in disasters.each(["kill"], count=6):
            assert struck.status < 0
            assert contents(folder / "iree/3.10.0") in (whole, {})
            clear()
            assert not any(contents(folder).values())
