"""Bounds calls that can block for ever. A file system that has stopped answering is a common reason for a hang."""

import threading
from typing import Any, Callable, List


def within(seconds: float, function: Callable[[], Any]) -> Any:
    """Return the function's result, or raise its error. After `seconds`, abandon it and raise TimeoutError."""
    results: List[Any] = []
    errors: List[Exception] = []

    def call() -> None:
        try:
            results.append(function())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(seconds)
    if errors:
        raise errors[0]
    if not results:
        raise TimeoutError("no answer in {:g} s".format(seconds))
    return results[0]
