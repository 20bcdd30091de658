"""A worker's main program: `serving.py SCRIPT ARGUMENT...`. It imports nothing of opspec's.

It makes the script's `Handler(*arguments)`, then reads pickled requests on stdin and answers each
on stdout. An error becomes the answer, with its `status` if it has one. The request `time` is
for a handler whose `timed(loaded, tensors)` gives a function that makes one call.
"""

import os
import pickle
import runpy
import sys
import timeit
from collections.abc import Callable
from typing import Any


def main(script: str, *arguments: str) -> None:
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    handler = None
    held: dict[str, Any] = {}
    while requests.peek(1):
        method, key, values = pickle.load(requests)
        try:
            handler = handler or runpy.run_path(script)["Handler"](*arguments)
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
    main(*sys.argv[1:])
