"""Have our children ended even when we are killed, and so get no chance to end them."""

import os
import threading

# Each line lists the children that are running. The pipe closes when we end, however we do.
_SCRIPT = 'cd /; while read -r now; do running=$now; done; [ -z "$running" ] || kill $running'


class Undertaker:
    def __init__(self) -> None:
        self._lock, self._pipe = threading.Lock(), -1
        self._running: set[int] = set()

    def note(self, pid: int, *, running: bool) -> None:
        with self._lock:
            (self._running.add if running else self._running.discard)(pid)
            line = f"{' '.join(map(str, self._running))}\n".encode()
            try:
                os.write(self._pipe, line)
            except OSError:  # it has not been started, or somebody ended it
                self._start()
                os.write(self._pipe, line)

    def forget(self) -> None:
        """In a forked child, whose parent's children are not its own."""
        if self._pipe >= 0:
            os.close(self._pipe)
        self._lock, self._pipe, self._running = threading.Lock(), -1, set()

    def _start(self) -> None:
        reading, self._pipe = os.pipe()
        silent = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        actions = [(os.POSIX_SPAWN_DUP2, reading, 0), *silent]
        os.posix_spawn("/bin/sh", ["sh", "-c", _SCRIPT], {}, file_actions=actions, setpgroup=0)
        os.close(reading)


UNDERTAKER = Undertaker()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=UNDERTAKER.forget)
