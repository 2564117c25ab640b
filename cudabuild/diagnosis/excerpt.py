"""The part of a log of any size that a diagnosis needs."""

from collections import deque
from collections.abc import Callable

from cudabuild.diagnosis.error_lines import FirstErrors

_LINES_BEFORE, _LINES_AFTER, _LINES_AT_EACH_END, _LONGEST_LINE = 2, 3, 2000, 2000
# Plain words, since a pattern takes several times as long over a template's name.
_SIGNS = (
    *("rror", "ERROR", "Exception", "fatal", "FAILED", "ailed", "stopped", "***", "Killed"),
    *("undefined", "relocation", "cannot ", "definition of", "No space", "No such", "not found"),
    *("Segmentation", "core dumped", "terminate", "died ", "no kernel", "OutOfRes"),
    *("of memory", "memory exhausted", "illegal memory", "NumPy 1"),
    *("not build", "unsupported", "insufficient", "mismatch", "not compatible", "not defined"),
    *("setup.py", "build_meta", "build-env", "builds-v", "arch_list"),
)


class Excerpt:
    """The lines around each sign of a failure. Of too many, the first and the last."""

    def __init__(self, clean: Callable[[str], str]) -> None:
        self.errors = FirstErrors()
        self.ends_in_an_error = False
        self._clean, self._following = clean, 0
        self._before: deque[str] = deque(maxlen=_LINES_BEFORE)
        self._head: list[str] = []
        self._tail: deque[str] = deque(maxlen=_LINES_AT_EACH_END)

    def feed(self, raw: str) -> None:
        if any(map(raw.replace("-Werror", "").__contains__, _SIGNS)):
            self._following = 1 + _LINES_AFTER
        if not self._following:
            self._before.append(raw)
            return
        self._following -= 1
        *before, line = map(self._clean, (*self._before, raw))
        self._before.clear()
        self.ends_in_an_error |= self.errors.feed(line) == "program"
        kept = self._head if len(self._head) < _LINES_AT_EACH_END else self._tail
        kept.extend(each[:_LONGEST_LINE] for each in (*before, line))

    def note_progress(self) -> None:
        """A compile that comes after an exception shows that the exception was caught."""
        self.ends_in_an_error = False

    @property
    def text(self) -> str:
        return "\n".join((*self._head, *self._tail))
