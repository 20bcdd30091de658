"""A worker's main program: `serving.py SCRIPT ARGUMENT...`. It imports nothing of opspec's.

It makes the script's `Handler(*arguments)`, then reads pickled requests on stdin and answers each
on stdout. An error becomes the answer, with its `status` if it has one.
"""

import os
import pickle
import runpy
import sys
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
            else:
                answer = True, getattr(handler, method)(held[key], *values)
        except Exception as error:
            answer = False, (getattr(error, "status", None), str(error) or type(error).__name__)
        pickle.dump(answer, answers, protocol=5)
        answers.flush()
        del answer, values
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
