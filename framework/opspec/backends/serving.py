"""A worker's main program. It imports nothing of opspec's.

It reads pickles on stdin: a script with the arguments of its `Handler`, and then requests to that
handler. It answers each request on stdout. An error becomes the answer, with its `status` if it
has one. The request `time` is for a handler whose `timed(loaded, tensors)` gives a function that
makes one call.

A script may also have `host(serve, *arguments)`, which calls `serve()` from within something else.
"""

import contextlib
import io
import os
import pickle
import runpy
import sys
import timeit
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any, BinaryIO, NoReturn


class _NoInput(io.StringIO):
    def read(self, *_: object) -> NoReturn:
        raise OSError("it asked for input, and a worker process has no terminal")

    readline = readlines = __next__ = read


def _refuse_debugger(*_: object, **__: object) -> NoReturn:
    raise OSError("it called breakpoint(), and a worker process has no terminal")


def _take_streams() -> tuple[io.BufferedReader, BinaryIO]:
    """Those of the requests and the answers, which nothing else may then read or write."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)  # drivers print
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(line_buffering=True)  # or a crash loses the last lines
    sys.stdin = _NoInput()
    if os.environ.get("PYTHONBREAKPOINT") != "0":
        sys.breakpointhook = _refuse_debugger

    def withhold() -> None:
        for stream in (requests, answers):
            os.dup2(nothing, stream.fileno(), inheritable=False)

    os.register_at_fork(after_in_child=withhold)
    return requests, answers


def main() -> None:
    requests, answers = _take_streams()
    script, *arguments = pickle.load(requests)
    run_script = cache(lambda: runpy.run_path(script))
    make_handler = cache(lambda: run_script()["Handler"](*arguments))

    def serve() -> NoReturn:
        """Nothing may unwind from here into a host."""
        try:
            _answer_requests(requests, answers, make_handler)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    try:
        host = run_script()["host"]
    except Exception:  # it has none; or it is broken, as the first answer will say
        serve()
    host(serve, *arguments)


def _answer_requests(
    requests: io.BufferedReader, answers: BinaryIO, make_handler: Callable[[], Any]
) -> None:
    with contextlib.suppress(Exception):  # it will raise again, as the first answer
        make_handler()
    held: dict[str, Any] = {}
    while requests.peek(1):
        method, key, values = pickle.load(requests)
        try:
            handler = make_handler()
            if method == "load":
                held = {name: held[name] for name in values.pop()}
                held[key] = handler.load(values.pop())
                answer: tuple[Any, ...] = True, None
            elif method == "time":
                answer = True, time_calls(handler.timed(held[key], values[0]), *values[1:])
            else:
                answer = True, getattr(handler, method)(held[key], *values)
        except Exception as error:
            answer = False, (getattr(error, "status", None), str(error) or type(error).__name__)
        pickle.dump(answer, answers, protocol=5)
        answers.flush()
        del answer, values


def time_calls(call: Callable[[], object], samples: int, seconds: float) -> list[float]:
    call()
    count = max(round(seconds / timeit.timeit(call, number=1)), 1)
    return [each / count for each in timeit.repeat(call, repeat=samples, number=count)]


if __name__ == "__main__":
    main()
