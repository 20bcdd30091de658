"""One pytest run's options, and its hooks around specs and exports alike."""

import contextlib
from collections import Counter
from collections.abc import Generator, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pytest

from opspec.base.notices import pin_to_stderr
from opspec.base.threads import count_cores, limit_blas_threads
from opspec.errors import OpspecError
from opspec.plugin.collection import get_collection_facts
from opspec.plugin.items import CaseItem, SpecTest
from opspec.plugin.request import list_option_words, parse_shard
from opspec.plugin.sharding import deal_cases, digest_deal
from opspec.program import limits
from opspec.run.options import Options, make_options
from opspec.run.settings import Settings, find_settings
from opspec.run.targets import open_backend

# The test's id stands for those that select.
_NOT_RERUN = ("target", "dtype", "shard", "html", "json")
_AS_THEY_ARE = (
    *("target", "flag", "iree", "via", "fusion", "allow", "data", "twice", "layers"),
    *("batch", "timeout", "max_memory"),
)


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except OpspecError as error:
        raise pytest.UsageError(str(error)) from None


class Run:
    """The options and hooks of a run. It is made when the first spec or export is found."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.exits = contextlib.ExitStack()
        config.add_cleanup(self.exits.close)
        capture = config.pluginmanager.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            self.exits.enter_context(pin_to_stderr())
        with as_usage_error():
            open_backend(iree=self.option("iree"))  # a bad --iree is the run's error, and no test's
            self.options = self._make_options()
        self._shard = parse_shard(config)

    @classmethod
    def of(cls, config: pytest.Config) -> "Run":
        if not config.pluginmanager.has_plugin("opspec-run"):
            config.pluginmanager.register(cls(config), "opspec-run")
        run = config.pluginmanager.get_plugin("opspec-run")
        assert isinstance(run, cls)
        return run

    def option(self, name: str) -> Any:
        return self.config.getoption(f"opspec_{name}")

    @property
    def workers(self) -> int:
        """How many xdist workers there are; 0 outside one."""
        return int(getattr(self.config, "workerinput", {}).get("workercount", 0))

    def _make_options(self) -> Options:
        # Workers from -n share this machine. Others are taken to have one each.
        sharing = max(
            self.workers if getattr(self.config, "workerinput", {}).get("opspec_local") else 1, 1
        )
        given = {name: self.option(name) for name in _AS_THEY_ARE}
        return make_options(
            Settings(),
            cache(self._find_settings),
            jobs=max(count_cores() // sharing, 1)
            if self.option("jobs") is None
            else self.option("jobs"),
            cache=not self.option("no_cache"),
            require_device=not self.option("no_require_device"),
            **given,
        )

    def _find_settings(self, folder: Path) -> Settings:
        config = self.config
        is_chosen = config.getoption("inifilename") or config.getoption("rootdir")
        first = (
            [config.rootpath] if is_chosen and not folder.is_relative_to(config.rootpath) else []
        )
        return find_settings(*first, folder, config.invocation_params.dir)

    @cached_property
    def rerun_options(self) -> list[tuple[str, str]]:
        """The name and the word of each option that was set and may bear on a test's outcome."""
        return [pair for pair in list_option_words(self.config) if pair[0] not in _NOT_RERUN]

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Cases are dealt before -k and its like, so that a case keeps its shard whatever runs."""
        keys = {item.case_key for item in items if isinstance(item, CaseItem)}
        if len(keys) > limits.CASES:
            raise pytest.UsageError(f"the run has more than the limit of {limits.CASES:,} cases")
        named = {item.target.name for item in items if isinstance(item, CaseItem)}
        yield
        ours = [item for item in items if isinstance(item, CaseItem)]
        found = get_collection_facts(self.config)
        found["emptied_targets"] = sorted(named - {item.target.name for item in ours})
        if self.options.require_device:
            targets = (item.target for item in ours if item.target.device.is_missing)
            found["lacking_devices"] = {each.name: each.device.description for each in targets}
        if self._shard:
            found["dealt"] = digest_deal(keys, (i.nodeid for i in ours), (i.path for i in ours))
            kept = deal_cases(keys, *self._shard)
            dropped = {item for item in ours if item.case_key not in kept}
            found["other_shards"] = len(dropped)
            self.config.hook.pytest_deselected(items=list(dropped))
            items[:] = [item for item in items if item not in dropped]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        asked = Counter(item.target.name for item in session.items if isinstance(item, CaseItem))
        get_collection_facts(self.config)["asked"] = dict(asked)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not isinstance(item, CaseItem):
            with limit_blas_threads(None):  # later specs may be at work in the background
                return (yield)
        item.wait()  # here, where pytest is not capturing the terminal
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, SpecTest) and (
            call.when == "call" or (call.when == "setup" and not report.passed)
        ):
            item.attach_result(report)
        return report
