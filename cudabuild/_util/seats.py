"""A limit on the programs that run at once, across threads and processes."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_POLL_SECONDS = 0.02


class Seats:
    """Each is a file lock, so a process that is killed gives its seats back."""

    def __init__(self, folder: Path, number: int) -> None:
        self._folder, self._number = folder, number
        self._changed = threading.Condition()
        self._waiting: list[tuple[int, int]] = []

    @contextlib.contextmanager
    def take(self, rank: int = 0) -> Iterator[None]:
        """Among the threads that wait, the lowest rank is seated first."""
        import fcntl  # reading logs must work where there is none

        ticket = (rank, threading.get_ident())
        with self._changed:
            self._waiting.append(ticket)
            try:
                while not (seat := self._free() if ticket == min(self._waiting) else None):
                    self._changed.wait(_POLL_SECONDS)
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
        try:
            yield
        finally:
            fcntl.flock(seat, fcntl.LOCK_UN)  # a child between fork and exec shares the file
            seat.close()
            with self._changed:
                self._changed.notify_all()

    def _free(self) -> IO[str] | None:
        import fcntl

        self._folder.mkdir(parents=True, exist_ok=True)
        for number in range(self._number):
            seat = (self._folder / str(number)).open("a")
            try:
                fcntl.flock(seat, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                seat.close()
            else:
                return seat
        return None
