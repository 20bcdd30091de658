"""A function's state is taken from one copy of a module, and adopted by another."""

import os
import sys
import textwrap
import types

import numpy as np
import pytest

from opspec.run.user_code import states
from opspec.run.user_code.definitions import Definition
from opspec.run.user_code.states import Adopter, Snapshot, Unadoptable
from support import needs_extra


def module_of(source, name="mine", file="mine.py"):
    module = types.ModuleType(name)
    module.__file__ = file
    exec(textwrap.dedent(source), vars(module))
    return module


@pytest.fixture
def adopt(monkeypatch):
    """Gives `theirs` the state of `ours`, and then gives its kernel."""
    adopter, held = Adopter(), {}
    monkeypatch.setattr(sys, "path", list(sys.path))

    def adopt(ours, theirs):
        monkeypatch.setattr(states, "CODE", {"k": ours.kernel})
        snapshot = Snapshot(Definition("k", "it", ours.kernel, "script", None))
        held.setdefault("k", theirs.kernel)
        monkeypatch.setattr(states, "CODE", held)
        parcels = {}
        while wanted := adopter.adopt(snapshot.state, parcels):
            parcels = {fact: snapshot.pack_value(fact) for fact in wanted}
        return held["k"]

    return adopt


CLASS = "class C:\n  n = 0\n  def get(self): return self.n\n  def set(self, n): self.n = n\n"
SETTINGS = {
    "global": ("N = 0\nkernel = lambda: N", "N = 1"),
    "new global": ("kernel = lambda: N", "N = 1"),
    "helper": ("N = 0\ndef f(): return N\nkernel = lambda: f()", "N = 1"),
    "other helper": ("def f(): return 0\nkernel = lambda: f()", "f = lambda: 1"),
    "other kernel": ("kernel = lambda: 0", "kernel = lambda: 1"),
    "entry": ("S = {'a': {'n': 0}}\nkernel = lambda: S['a']['n']", "S['a']['n'] = 1"),
    "new entry": ("S = {}\nkernel = lambda: S.get('n', 0)", "S['n'] = 1"),
    "lost entry": ("S = {'n': 0}\nkernel = lambda: S.get('n', 1)", "del S['n']"),
    "long dict": ("S = dict.fromkeys(range(999), 0)\nkernel = lambda: S[7]", "S[7] = 1"),
    "list": ("S = []\nkernel = lambda: len(S)", "S.append('fast')"),
    "set": ("S = set()\nkernel = lambda: len(S)", "S.add('fast')"),
    "tuple": ("import sys\nS = (sys.stdout, 0)\nkernel = lambda: S[1]", "S = (S[0], 1)"),
    "array": ("import numpy\nA = numpy.zeros(3)\nkernel = lambda: A[2]", "A[2] = 1"),
    "ufunc": ("import numpy\nf = numpy.sin\nkernel = lambda: f(0)", "f = numpy.cos"),
    "closure": ("def f(n): return lambda: n\nkernel = f(0)", "kernel = f(1)"),
    "default": ("def kernel(n=0): return n", "kernel.__defaults__ = (1,)"),
    "attribute": ("def kernel(): return kernel.n\nkernel.n = 0", "kernel.n = 1"),
    "partial": ("from functools import *\nkernel = partial(abs, 0)", "kernel = partial(abs, 1)"),
    "class": (CLASS + "kernel = lambda: C().get()", "C.n = 1"),
    "base": (CLASS + "class D(C): pass\nkernel = D().get", "C.n = 1"),
    "instance": (CLASS + "c = C()\nkernel = c.get", "c.set(1)"),
    "slot": ("class C: __slots__ = ['n']\nc = C()\nc.n = 0\nkernel = lambda: c.n", "c.n = 1"),
    "namespace": ("import argparse\no = argparse.Namespace(n=0)\nkernel = lambda: o.n", "o.n = 1"),
    "wrapped": (
        "import functools\nN = 0\n@functools.lru_cache(0)\ndef f(): return N\nkernel = lambda: f()",
        "N = 1",
    ),
}


@pytest.mark.parametrize(("source", "change"), SETTINGS.values(), ids=SETTINGS)
def test_a_setting_arrives(adopt, source, change):
    assert adopt(module_of(f"{source}\n{change}"), module_of(source))() == 1


@pytest.mark.parametrize("file", ["mylib.py", "site-packages/mylib.py"])
@pytest.mark.parametrize("use", ["mylib.FAST", "mylib.get()", "getattr(mylib, 'FAST')"])
def test_a_setting_of_another_module_arrives(adopt, file, use):
    ours, theirs = (module_of(f"kernel = lambda: {use}") for _ in range(2))
    for module in (ours, theirs):
        module.mylib = module_of("FAST = False\ndef get(): return FAST", "mylib", file)
    ours.mylib.FAST = True
    assert adopt(ours, theirs)() is True


def test_a_module_that_the_kernel_imports_itself_is_followed(monkeypatch):
    monkeypatch.setitem(sys.modules, "mylib", mylib := module_of("FAST = False", "mylib"))
    kernel = module_of("def kernel():\n  from mylib import FAST\n  return FAST").kernel
    monkeypatch.setattr(states, "CODE", {"k": kernel})
    before = Snapshot(definition := Definition("k", "it", kernel, "script", None))
    mylib.FAST = True
    after = Snapshot(definition)
    mylib.FAST = False
    (wanted,) = (adopter := Adopter()).adopt(after.state, {})
    assert not adopter.adopt(after.state, {wanted: after.pack_value(wanted)})
    assert kernel() and before.digest != after.digest


def test_what_cannot_be_sent_is_named(adopt):
    source = "import threading\nS = {'lock': None}\nkernel = lambda: S['lock']"
    with pytest.raises(Unadoptable, match=r"mine.S\['lock'\]"):
        adopt(module_of(f"{source}\nS['lock'] = threading.Lock()"), module_of(source))


def test_what_the_kernel_sets_up_itself_is_left_to_it(adopt):
    source = """
        import threading
        READY, LOCK, CACHE, OWN = False, None, {}, {"lock": None}
        def kernel(n=3):
            global READY, LOCK
            if not READY:
                READY, LOCK, OWN["lock"] = True, threading.Lock(), threading.Lock()
            return CACHE.setdefault(n, threading.Lock()) and LOCK and OWN["lock"]
        """
    (ours := module_of(source)).kernel()
    assert adopt(ours, module_of(source))()


def test_a_pointer_stays_with_the_array_that_is_filled_in_place(adopt):
    source = """
        import numpy as np
        W = np.random.rand(5)
        AT = W.ctypes.data
        kernel = lambda: (AT == W.ctypes.data, W)
        """
    is_valid, weights = adopt(ours := module_of(source), module_of(source))()
    assert is_valid and np.array_equal(weights, ours.W) and weights is not ours.W


def test_a_file_descriptor_stays(adopt, tmp_path):
    source = f"import os\nFD = os.open('{tmp_path}/log', os.O_CREAT)\nkernel = lambda: FD"
    ours, theirs = module_of(source), module_of(source)
    assert adopt(ours, theirs)() != ours.FD
    os.close(ours.FD), os.close(theirs.FD)


def test_only_a_change_is_adopted_again(adopt):
    source = "SEEN, N = [], 0\ndef kernel():\n  SEEN.append(N)\n  return SEEN"
    ours, theirs = module_of(source), module_of(source)
    adopt(ours, theirs)()
    ours.N = 1
    assert adopt(ours, theirs)() == [0, 1]


@needs_extra("torch")
def test_random_weights_arrive(adopt):
    source = """
        import torch
        net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout()).bfloat16()
        kernel = lambda: net(torch.ones(2, dtype=torch.bfloat16)).tolist()
        """
    (ours := module_of(source)).net.eval()
    assert adopt(ours, module_of(source))() == ours.kernel()
