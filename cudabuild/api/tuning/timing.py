"""Check and time the variants of a sweep, each from the same contents of its arrays."""

import contextlib
import ctypes
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from cudabuild.api.tuning.driver import DriverError, Stream, on_stream
from cudabuild.api.tuning.results import Variant

_WARM_UP_SECONDS, _TIMED_SECONDS = 0.025, 0.1
_FEWEST_RUNS, _MOST_RUNS = 5, 200
_FLUSHED_CACHES = 5  # the L2 cache replaces its lines at random


class Footprint(NamedTuple):
    device: int  # -1 if every array is on the host
    stream: int
    written: list[tuple[int, int, bool]]  # address, bytes, and whether it is on the host


class _Bench:
    def __init__(self, footprint: Footprint, gpu: Stream | None) -> None:
        self._gpu, self._events = gpu, [gpu.new_event() for _ in range(2 * _MOST_RUNS) if gpu]
        written = [span for span in footprint.written if span[1]]
        self._on_host = [(at, ctypes.string_at(at, size)) for at, size, host in written if host]
        self._on_gpu = [(at, gpu.allocate(n), n) for at, n, host in written if gpu and not host]
        if gpu:
            gpu.wait()
            self._flush = gpu.allocate(size := _FLUSHED_CACHES * gpu.l2_bytes), size
            for address, copy, size in self._on_gpu:
                gpu.copy(copy, address, size)

    def restore(self) -> None:
        if self._on_host:
            self.wait()  # a copy into it may be under way
        for address, content in self._on_host:
            ctypes.memmove(address, content, len(content))
        for address, copy, size in self._on_gpu if self._gpu else ():
            assert self._gpu
            self._gpu.copy(address, copy, size)

    def wait(self) -> None:
        if self._gpu:
            self._gpu.wait()

    def samples(self, call: Callable[[], object]) -> list[float]:
        started = time.perf_counter()
        self._runs(call, 1)
        each = time.perf_counter() - started
        self._runs(call, min(int(_WARM_UP_SECONDS / each), _MOST_RUNS))
        return self._runs(call, min(max(int(_TIMED_SECONDS / each), _FEWEST_RUNS), _MOST_RUNS))

    def _runs(self, call: Callable[[], object], count: int) -> list[float]:
        if not (gpu := self._gpu):
            return [self._on_the_host(call) for _ in range(count)]
        pairs = list(zip(self._events[:count], self._events[_MOST_RUNS:], strict=False))
        for start, end in pairs:
            self.restore()
            # This also keeps the GPU busy while Python makes the call.
            gpu.zero(*self._flush)
            gpu.record(start)
            call()
            gpu.record(end)
        gpu.wait()
        return [gpu.seconds_between(start, end) for start, end in pairs]

    def _on_the_host(self, call: Callable[[], object]) -> float:
        self.restore()
        started = time.perf_counter()
        call()
        return time.perf_counter() - started


def time_variants(
    variants: Sequence[Variant],
    footprint: Footprint,
    args: Sequence[Any],
    check: Callable[[], object] | None,
) -> None:
    """The arrays end as they began."""
    with contextlib.ExitStack() as stack:
        is_on_gpu = footprint.device >= 0
        gpu = stack.enter_context(on_stream(*footprint[:2])) if is_on_gpu else None
        bench = _Bench(footprint, gpu)
        if check and footprint.written and _passes_already(check):
            message = (
                "check passes before any variant has run, so it may pass one that does nothing"
            )
            warnings.warn(f"{message}\n  fix: zero the output arrays first", stacklevel=3)
        try:
            for position, variant in enumerate(variants):
                if not _measure(variant, bench, args, check):
                    for later in variants[position + 1 :]:
                        later.error = f"not run: {variant.config} broke CUDA until Python restarts"
                    break
        finally:
            with contextlib.suppress(DriverError):
                bench.restore()
                bench.wait()


def _passes_already(check: Callable[[], object]) -> bool:
    try:
        return _passes(check)
    except AssertionError:
        return False


def _passes(check: Callable[[], object]) -> bool:
    """A check may also assert, as torch.testing.assert_close does, and return nothing."""
    return (answer := check()) is None or bool(answer)


def _measure(
    variant: Variant, bench: _Bench, args: Sequence[Any], check: Callable[[], object] | None
) -> bool:
    """False after an error that CUDA does not recover from, such as an illegal address."""
    assert variant.function
    call = partial(variant.function, *args)
    try:
        bench.restore()
        call()
        bench.wait()
        if check and not _passes(check):
            variant.error = "it fails the check"
            return True
        samples = bench.samples(call)
    except AssertionError as error:
        variant.error = f"it fails the check: {error}"
    except (RuntimeError, ValueError, IndexError, MemoryError, DriverError) as error:
        variant.error = str(error)
        try:
            bench.wait()
        except DriverError:
            return False
    else:
        deciles = statistics.quantiles(samples, n=10, method="inclusive")
        variant.seconds, variant.spread = statistics.median(samples), deciles[-1] - deciles[0]
    return True
