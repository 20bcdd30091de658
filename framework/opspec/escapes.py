"""What a user's code may raise past `except Exception`: SystemExit, pytest's skip, and the like."""

import threading


def is_ctrl_c(error: BaseException) -> bool:
    """Only the main thread gets signals. In another, some code raised it."""
    in_main = threading.current_thread() is threading.main_thread()
    return in_main and isinstance(error, KeyboardInterrupt)


def as_exception(error: BaseException) -> Exception:
    """An ordinary error of the same name, text and traceback, which fails a case and no more."""
    if isinstance(error, Exception):
        return error
    ordinary: Exception = type(type(error).__name__, (Exception,), {})(str(error))
    return ordinary.with_traceback(error.__traceback__)
