"""What a user's code may raise past `except Exception`: SystemExit, pytest's skip, and the like."""

import contextlib
import signal
import threading
from collections.abc import Iterator


def is_ctrl_c(error: BaseException) -> bool:
    """Whether the user interrupted us, and no code merely raised KeyboardInterrupt.

    Only the main thread gets signals, and only if it has a handler.
    """
    in_main = threading.current_thread() is threading.main_thread()
    in_main &= signal.getsignal(signal.SIGINT) != signal.SIG_DFL
    return in_main and isinstance(error, KeyboardInterrupt)


def as_exception(error: BaseException) -> Exception:
    """An ordinary error of the same name, text and traceback, which fails a case and no more."""
    if isinstance(error, Exception):
        return error
    return make_named_error(type(error).__name__, str(error)).with_traceback(error.__traceback__)


def make_named_error(name: str, text: str) -> Exception:
    error: Exception = type(name, (Exception,), {})(text)
    return error


@contextlib.contextmanager
def treat_signals_as_ctrl_c() -> Iterator[None]:
    """Takes SIGTERM and SIGHUP as Ctrl-C, so that reports are written and drafts removed."""
    with contextlib.ExitStack() as undo:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                with contextlib.suppress(ValueError):  # only the main thread may
                    signal.signal(number, signal.default_int_handler)
                    undo.callback(signal.signal, number, signal.SIG_DFL)
        yield
