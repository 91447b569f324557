"""A limit on a whole exchange. A socket's own timeout starts anew with every byte."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

LOOK_EVERY_SECONDS = 0.1


class Deadline:
    def __init__(self, seconds: float, stopping: threading.Event | None = None) -> None:
        self.seconds, self.stopping = seconds, stopping
        self.renew()

    def renew(self) -> None:
        self._ends_at = time.monotonic() + self.seconds

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._ends_at or bool(self.stopping and self.stopping.is_set())

    def at_most(self, seconds: float) -> float:
        return max(min(seconds, self._ends_at - time.monotonic()), LOOK_EVERY_SECONDS)

    @contextmanager
    def cutting(self, connection: socket.socket) -> Iterator[None]:
        """Once it has passed, whoever waits on the connection finds it closed."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(LOOK_EVERY_SECONDS):
                if self.passed:
                    # Not SSLSocket's own method, which would pull TLS from under the reader.
                    with suppress(OSError):
                        socket.socket.shutdown(connection, socket.SHUT_RDWR)
                    return

        threading.Thread(target=watch, name="deadline", daemon=True).start()
        try:
            yield
        finally:
            done.set()
