"""A worker's main program. It imports nothing of opspec's.

It reads pickles on stdin: names of modules to import ahead, then a script with the arguments of
its `Handler`, and then requests to that handler. It answers each request on stdout. An error
becomes the answer, with its `status` if it has one. The request `time` is for a handler whose
`timed(loaded, tensors)` gives a function that makes one call.
"""

import contextlib
import importlib
import os
import pickle
import runpy
import timeit
from collections.abc import Callable
from functools import cache
from typing import Any


def main() -> None:
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    while isinstance(order := pickle.load(requests), str):
        with contextlib.suppress(ImportError):  # a script that needs it will say so
            importlib.import_module(order)
    script, *arguments = order
    make_handler = cache(lambda: runpy.run_path(script)["Handler"](*arguments))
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
                answer = True, times_of(handler.timed(held[key], values[0]), *values[1:])
            else:
                answer = True, getattr(handler, method)(held[key], *values)
        except Exception as error:
            answer = False, (getattr(error, "status", None), str(error) or type(error).__name__)
        pickle.dump(answer, answers, protocol=5)
        answers.flush()
        del answer, values
    os._exit(0)


def times_of(call: Callable[[], object], samples: int, seconds: float) -> list[float]:
    call()
    count = max(round(seconds / timeit.timeit(call, number=1)), 1)
    return [each / count for each in timeit.repeat(call, repeat=samples, number=count)]


if __name__ == "__main__":
    main()
