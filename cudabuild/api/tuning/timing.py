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
_PROBES, _LATE_SECONDS, _SHORTEST_KERNEL_SECONDS = 3, 30e-6, 1e-6
_OTHER_STREAM = "it works on another stream than the caller's: launch on cudabuild::stream()"
_FLUSHED_CACHES = 5  # the L2 cache replaces its lines at random


class Footprint(NamedTuple):
    device: int  # -1 if every array is on the host
    stream: int
    written: list[tuple[int, int, bool]]  # address, bytes, and whether it is on the host


class _Disqualified(Exception):
    """Its text is the variant's error."""


class _Bench:
    def __init__(self, footprint: Footprint, gpu: Stream | None) -> None:
        self._gpu, self._events = gpu, [gpu.new_event() for _ in range(2 * _MOST_RUNS) if gpu]
        written = [span for span in footprint.written if span[1]]
        self.wait()  # a copy into a host array may be under way
        self._on_host = [(at, _copy_of(at, size)) for at, size, host in written if host]
        self._on_gpu = [(at, gpu.allocate(n), n) for at, n, host in written if gpu and not host]
        if gpu:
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

    def leaves_its_stream(self, call: Callable[[], object]) -> bool:
        """Events on the caller's stream would miss that work, and so would the caller's next."""
        if not (gpu := self._gpu):
            return False
        if min(self._wait_for_other_streams(gpu, call) for _ in range(_PROBES)) > _LATE_SECONDS:
            return True
        if not (default := gpu.default_stream()):
            return False
        idle, busy = (
            min(self._work_on(default, each) for _ in range(_PROBES)) for each in (bool, call)
        )
        return busy > idle + _SHORTEST_KERNEL_SECONDS

    def _wait_for_other_streams(self, gpu: Stream, call: Callable[[], object]) -> float:
        self.restore()
        gpu.wait()
        call()
        gpu.finish()
        started = time.perf_counter()
        gpu.wait()
        return time.perf_counter() - started

    def _work_on(self, stream: Stream, call: Callable[[], object]) -> float:
        """While the stream is kept busy, its events enclose only what the call adds to it."""
        start, end = self._events[:2]
        self.restore()
        for _ in range(_PROBES):
            stream.zero(*self._flush)
        stream.record(start)
        call()
        stream.record(end)
        was_busy = not stream.has_reached(start)
        stream.wait()
        return stream.seconds_between(start, end) if was_busy else 0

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


def _copy_of(address: int, size: int) -> ctypes.Array[ctypes.c_char]:
    copy = ctypes.create_string_buffer(size)
    ctypes.memmove(copy, address, size)
    return copy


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


def _checked_samples(
    call: Callable[[], object], bench: _Bench, check: Callable[[], object] | None
) -> list[float]:
    """State that outlives a run, such as a counter, shows only in the later ones."""

    def require_right(when: str) -> None:
        bench.wait()
        try:
            if check and not _passes(check):
                raise _Disqualified(f"it fails the check{when}")
        except AssertionError as error:
            raise _Disqualified(f"it fails the check{when}: {error}") from error

    for when in ("", " on its second run"):
        bench.restore()
        bench.wait()
        call()
        require_right(when)
    if bench.leaves_its_stream(call):
        raise _Disqualified(_OTHER_STREAM)
    samples = bench.samples(call)
    require_right(" on its last timed run")
    return samples


def _measure(
    variant: Variant, bench: _Bench, args: Sequence[Any], check: Callable[[], object] | None
) -> bool:
    """False after an error that CUDA does not recover from, such as an illegal address."""
    assert variant.function
    call = partial(variant.function, *args)
    try:
        samples = _checked_samples(call, bench, check)
    except _Disqualified as error:
        variant.error = str(error)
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
