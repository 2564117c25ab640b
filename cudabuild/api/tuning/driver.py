"""The few calls of NVIDIA's driver that timing needs, so that it works with any array library."""

import contextlib
import copy
import ctypes
from collections.abc import Iterator
from ctypes import byref, c_float, c_int, c_size_t, c_void_p

from cudabuild._util.errors import CudabuildError

_L2_CACHE_SIZE, _LEGACY_STREAM = 38, 1


class DriverError(CudabuildError):
    """A call of the driver failed, perhaps for an earlier kernel."""


class Stream:
    """All that it allocates lasts as long as the block of `on_stream`."""

    def __init__(self, stack: contextlib.ExitStack, device: int, stream: int) -> None:
        self._library, self._stack, self._stream = (
            ctypes.CDLL("libcuda.so.1"),
            stack,
            c_void_p(stream),
        )
        context, handle, size = c_void_p(), c_int(), c_int()
        self._call("cuDeviceGet", byref(handle), device)
        self._call("cuDevicePrimaryCtxRetain", byref(context), handle)
        stack.callback(self._library.cuDevicePrimaryCtxRelease_v2, handle)
        self._call("cuCtxPushCurrent_v2", context)
        stack.callback(self._library.cuCtxPopCurrent_v2, byref(context))
        self._call("cuDeviceGetAttribute", byref(size), _L2_CACHE_SIZE, handle)
        self.l2_bytes = size.value

    def allocate(self, size: int) -> int:
        address = c_void_p()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(size))
        self._stack.callback(self._library.cuMemFree_v2, address)
        return address.value or 0

    def copy(self, to: int, source: int, size: int) -> None:
        self._call("cuMemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(size), self._stream)

    def zero(self, address: int, size: int) -> None:
        self._call("cuMemsetD32Async", c_void_p(address), 0, c_size_t(size // 4), self._stream)

    def new_event(self) -> c_void_p:
        event = c_void_p()
        self._call("cuEventCreate", byref(event), 0)
        self._stack.callback(self._library.cuEventDestroy_v2, event)
        return event

    def record(self, event: c_void_p) -> None:
        self._call("cuEventRecord", event, self._stream)

    def seconds_between(self, start: c_void_p, end: c_void_p) -> float:
        milliseconds = c_float()
        self._call("cuEventElapsedTime", byref(milliseconds), start, end)
        return milliseconds.value / 1000

    def has_reached(self, event: c_void_p) -> bool:
        return not self._library.cuEventQuery(event)

    def default_stream(self) -> "Stream | None":
        """The one that a launch with no stream goes to, unless that is this one."""
        if self._stream.value in (None, _LEGACY_STREAM):
            return None
        other = copy.copy(self)
        other._stream = c_void_p(_LEGACY_STREAM)
        return other

    def finish(self) -> None:
        """Wait for this stream alone."""
        self._call("cuStreamSynchronize", self._stream)

    def wait(self) -> None:
        """For the whole GPU, since the arrays may come from libraries with other streams."""
        self._call("cuCtxSynchronize")

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, name)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuGetErrorString(code, byref(text))
            raise DriverError(f"{(text.value or b'unknown error').decode()} ({name})")


@contextlib.contextmanager
def on_stream(device: int, stream: int) -> Iterator[Stream]:
    with contextlib.ExitStack() as stack:
        yield Stream(stack, device, stream)
