"""Small modules for IREE's VM that watch a call from outside, and leave its code as compiled.

The poisoner stands between a module and the HAL, and fills each buffer that the module allocates.
The reader calls a function and returns its inputs after its results, since the stock runner shows
only what is returned. `worker.py` has a poisoner in Python, as an export runs without a compiler.
"""

import struct

from opspec.backends.failure import Failure, Unsupported
from opspec.backends.poison import POISON_BYTE

_ALLOCA = b"hal.device.queue.alloca"
_POISONING_ALLOCA = b"psn.device.queue.alloca"
# That import's calling convention, from IREE 3.4 on and before.
_NEW_ALLOCA = b"0rIrrIiiII_r"
_OLD_ALLOCA = b"0rIrriiiI_r"
# The old releases put an i64 that follows three i32 into other registers than compiled code reads
# it from. So the poisoner is compiled to take the size in halves, and then declares it whole.
_OLD_ALLOCA_IN_HALVES = b"0rIrriiiii_r"
_JOIN_HALVES = """\
%low64 = vm.ext.i32.i64.u %low : i32 -> i64
    %high64 = vm.ext.i32.i64.u %high : i32 -> i64
    %shift = vm.const.i32 32
    %shifted = vm.shl.i64 %high64, %shift : i64
    %size = vm.or.i64 %shifted, %low64 : i64"""
_DEFERRED = 17  # the status of a fence that is not reached. To await one differs between releases.
_REF = "!vm.ref<?>"
# So that one reader serves all functions of a signature, this is overwritten after compiling.
_PLACEHOLDER = "callee." + "x" * 1000


def allocates(module: bytes) -> bool:
    """Whether it does, through a HAL that the poisoner knows."""
    is_known = any(_encode_string(each) in module for each in (_NEW_ALLOCA, _OLD_ALLOCA))
    return is_known and _encode_string(_ALLOCA) in module


def redirect_allocations(module: bytes) -> bytes:
    """The module, importing the poisoner's allocation in place of the HAL's."""
    return _replace_string(module, _ALLOCA, _POISONING_ALLOCA) if allocates(module) else module


def write_poisoner(module: bytes, waits: bool) -> str:
    """The poisoner's source, for the HAL that a module which allocates was compiled for.

    It waits for a fill if `waits` says so, or if there is no fence by which later work would.
    """
    is_old = _encode_string(_OLD_ALLOCA) in module
    wide, flags = ("i32", []) if is_old else ("i64", ["%flags"])
    queue = [_REF, "i64", _REF, _REF]
    alloca = [*queue, wide, "i32", "i32", "i64", *["i64"] * len(flags)]
    fill = [*queue, _REF, "i64", "i64", "i64", "i32", "i64"]
    request = ["%pool", "%types", "%usage", "%size", *flags]
    names = ["%device", "%queue", "%wait", "%signal", *request]
    taken = (
        ([*alloca[:-1], "i32", "i32"], [*names[:-1], "%low", "%high"])
        if is_old
        else (alloca, names)
    )

    def write_fill(signal: str) -> str:
        arguments = (
            f"%device, %queue, %ready, {signal}, %buffer, %zero, %size, %poison, %one, %zero"
        )
        return f"vm.call @hal.device.queue.fill({arguments}) : ({', '.join(fill)}) -> ()"

    return f"""\
vm.module public @psn {{
  vm.import private @hal.fence.create({_declare([_REF, wide])}) -> {_REF}
  vm.import private @hal.fence.signal(%fence: {_REF})
  vm.import private @hal.fence.query(%fence: {_REF}) -> i32
  vm.import private @hal.device.queue.alloca({_declare(alloca)}) -> {_REF}
  vm.import private @hal.device.queue.fill({_declare(fill)})
  vm.export @alloca as("device.queue.alloca")
  vm.func private @alloca({_declare(*taken)}) -> {_REF} {{
    {_JOIN_HALVES * is_old}
    %plain = vm.const.{wide} 0
    %zero = vm.const.i64 0
    %one = vm.const.i32 1
    %poison = vm.const.i64 {POISON_BYTE}
    %ready = vm.call @hal.fence.create(%device, %plain) : ({_REF}, {wide}) -> {_REF}
    %buffer = vm.call @hal.device.queue.alloca(%device, %queue, %wait, %ready, {", ".join(request)})
        : ({", ".join(alloca)}) -> {_REF}
    %has_fence = vm.cmp.nz.ref %signal : {_REF}
    {"vm.br ^wait" if waits else "vm.cond_br %has_fence, ^queue, ^wait"}
  ^queue:
    {write_fill("%signal")}
    vm.br ^done
  ^wait:
    %filled = vm.call @hal.fence.create(%device, %plain) : ({_REF}, {wide}) -> {_REF}
    {write_fill("%filled")}
    vm.br ^poll
  ^poll:
    %status = vm.call @hal.fence.query(%filled) : ({_REF}) -> i32
    %deferred = vm.const.i32 {_DEFERRED}
    %is_pending = vm.cmp.eq.i32 %status, %deferred : i32
    vm.cond_br %is_pending, ^poll, ^reached
  ^reached:
    vm.cond_br %has_fence, ^signal, ^done
  ^signal:
    vm.call @hal.fence.signal(%signal) : ({_REF}) -> ()
    vm.br ^done
  ^done:
    vm.return %buffer : {_REF}
  }}
}}
"""


def bind_poisoner(poisoner: bytes) -> bytes:
    """The compiled poisoner, ready to be loaded."""
    return _replace_string(poisoner, _OLD_ALLOCA_IN_HALVES, _OLD_ALLOCA)


def write_reader(module: bytes, function: str, arguments: int, inputs: int, results: int) -> str:
    """The reader's source. `bind_reader` gives it the function's name."""
    # The runner passes two fences to a function that asks for them. A front end's has a twin.
    is_async = b"coarse-fences" in module and f"{function}$async".encode() not in module
    model = 'attributes {iree.reflection = {iree.abi.model = "coarse-fences"}} ' * is_async
    given = [f"%a{n}" for n in range(arguments + 2 * is_async)]
    made = [f"%r{n}" for n in range(results)]
    returned = made + given[:inputs]
    parameters = _declare([_REF] * len(given))
    return f"""\
vm.module public @opspec_reader {{
  vm.import private optional @{_PLACEHOLDER}({parameters}) -> ({_list_refs(made)})
  vm.export @main
  vm.func private @main({parameters}) -> ({_list_refs(returned)}) {model}{{
    {", ".join(made) + " = " if made else ""}vm.call @{_PLACEHOLDER}({", ".join(given)})
        : ({_list_refs(given)}) -> ({_list_refs(made)})
    vm.return {f"{', '.join(returned)} : {_list_refs(returned)}" if returned else ""}
  }}
}}
"""


def bind_reader(reader: bytes, module: bytes, function: str) -> bytes:
    """The compiled reader, calling this function of this module. Raises Failure."""
    name = _read_name(module) + b"." + function.encode()
    if len(name) > len(_PLACEHOLDER):
        raise Unsupported("the function's name is over 1,000 bytes long")
    return _replace_string(reader, _PLACEHOLDER.encode(), name)


def _replace_string(module: bytes, old: bytes, new: bytes) -> bytes:
    """With one that is no longer, so that no offset moves."""
    stored = _encode_string(old)
    return module.replace(stored, _encode_string(new).ljust(len(stored), b"\0"))


def _read_name(module: bytes) -> bytes:
    """The first field of its FlatBuffer's root table."""

    def read(form: str, at: int) -> int:
        return int(struct.unpack_from(form, module, at)[0])

    try:
        start = module.index(b"IREE") - 4
        table = start + read("<I", start)
        field = table + read("<H", table - read("<i", table) + 4)
        name = field + read("<I", field)
        return module[name + 4 : name + 4 + read("<I", name)]
    except (ValueError, struct.error):
        raise Failure("compile_error", "compile", "what the compiler wrote is no module") from None


def _encode_string(text: bytes) -> bytes:
    """As a FlatBuffer holds it."""
    return struct.pack("<I", len(text)) + text + b"\0"


def _declare(types: list[str], names: list[str] | None = None) -> str:
    names = names or [f"%a{n}" for n in range(len(types))]
    return ", ".join(f"{name}: {type_}" for name, type_ in zip(names, types, strict=True))


def _list_refs(values: list[str]) -> str:
    return ", ".join([_REF] * len(values))
