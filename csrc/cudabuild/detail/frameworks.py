R"""(What DLPack does not say about an array: its library's stream, and whether it is safe to use.

This file is also one raw string of C++, which frameworks.h includes. A module therefore carries
this code, and needs no cudabuild to run. It must work on Python 3.10.
"""

import sys
import threading
import types
from collections.abc import Callable
from typing import Any, NoReturn

# For frameworks.h, which would otherwise make these for each array.
EXPORT, DEVICE = sys.intern("__dlpack__"), sys.intern("__dlpack_device__")
STREAM, MAX_VERSION, COPY, VERSION, FALSE = "stream", "max_version", "copy", (1, 0), False

# By thread, while an operator's backward must be differentiable: see operators.py.
_shared = sys.modules.setdefault("_cudabuild_reads", types.ModuleType("reads"))
WATCHED_READS: dict[int, list[Any]] = vars(_shared).setdefault("watched", {})

_FIX = "make the function an operator, with its module's as_torch_op or torch.library.custom_op"


def describe(kind: type) -> tuple[Any, ...]:
    """The fields of ArrayType in frameworks.h. An empty tuple stands for none."""
    packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    torch = sys.modules.get("torch")
    if "torch" in packages and torch and issubclass(kind, torch.Tensor):
        names = ("__dlpack__", "__dlpack_c_exchange_api__", "__torch_dispatch__")
        is_plain = all(getattr(kind, n, None) is getattr(torch.Tensor, n, None) for n in names)
        exchange = getattr(kind, names[1], ()) if is_plain else ()
        return _torch_stream, _prepare_tensor, exchange, True, False
    if packages & {"jax", "jaxlib"}:
        is_traced = any(base.__name__ == "Tracer" for base in kind.__mro__)
        return (), _refuse_tracer if is_traced else (), (), False, True
    stream = _cupy_stream if "cupy" in packages else _warp_stream if "warp" in packages else ()
    return stream, (), (), False, False


def _torch_stream(device: int) -> int:
    return sys.modules["torch"]._C._cuda_getCurrentRawStream(device)


def _cupy_stream(device: int) -> int:
    return sys.modules["cupy"].cuda.get_current_stream(device).ptr


def _warp_stream(device: int) -> int:
    return sys.modules["warp"].get_stream(f"cuda:{device}").cuda_stream or 0


def ambient_stream(device: int = -1) -> int:
    """With no array to tell, the stream is that of a library that is already using the GPU."""
    torch = sys.modules.get("torch.cuda")
    if torch and torch.is_initialized():
        stream = _torch_stream(device if device >= 0 else torch.current_device())
        if stream:
            return stream
    try:
        return _cupy_stream(device) if "cupy" in sys.modules else 0
    except RuntimeError:  # CuPy finds no GPU
        return 0


def _refuse_tracer(_: object, label: str) -> NoReturn:
    raise TypeError(
        f"{label} is being traced by jax.jit, grad or vmap, so it has no data; "
        "call the function outside them, on concrete arrays"
    )


def _never_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break, torch.compile traces every frame that holds a tensor."""
    disabled = []

    def call(*arguments: Any) -> Any:
        if not disabled and "torch._dynamo" in sys.modules:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return (disabled[0] if disabled else function)(*arguments)

    return call


def is_untraced(label: str) -> bool:
    """Raises if a tracer would miss the call. True if the dispatcher has no mode at all."""
    torch = sys.modules["torch"]
    core, proxy = torch._C, torch._C._TorchDispatchModeKey.PROXY
    is_jit_tracing = core._is_tracing()
    # The forward of an autograd.Function is recorded as a whole. It turns forward gradients off.
    if is_jit_tracing and (core._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        raise RuntimeError(f"{label} is under torch.jit.trace, which would drop this call; {_FIX}")
    if core._get_dispatch_mode(proxy) or torch._ops._get_dispatch_mode_pre_dispatch(proxy):
        raise RuntimeError(
            f"{label} is under make_fx or torch.export, which would drop this call; {_FIX}"
        )
    has_modes = (
        core._len_torch_dispatch_stack() or torch._ops._len_torch_dispatch_stack_pre_dispatch()
    )
    return not (is_jit_tracing or has_modes)


@_never_compiled
def _prepare_tensor(tensor: Any, label: str) -> tuple[Any, bool]:
    """What to export in the tensor's place, and whether that is a copy."""
    torch, kind = sys.modules["torch"], type(tensor)
    is_untraced(label)
    with torch._C.DisableTorchFunction():
        if tensor.layout != torch.strided or tensor.is_nested:
            form = "nested" if tensor.is_nested else tensor.layout
            raise TypeError(f"{label} must be a dense tensor, but is {form}")
        _require_memory(tensor, label)
        is_copy = tensor.is_neg() or tensor.is_conj()  # its memory does not hold its values
        if is_copy:
            return tensor.detach().resolve_conj().resolve_neg(), True
        if kind.__dlpack__ is not torch.Tensor.__dlpack__:
            return tensor.detach().as_subclass(kind) if tensor.requires_grad else tensor, False
        with torch._C._DisableTorchDispatch():
            return tensor.detach(), False


def _require_memory(tensor: Any, label: str) -> None:
    torch, name = sys.modules["torch"], type(tensor).__name__
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise TypeError(f"{label} is inside a transform of torch.func, and has no memory; {_FIX}")
    storage = tensor.untyped_storage()
    if storage.device.type == "meta":
        name = "meta tensor" if name in ("Tensor", "Parameter") else name
        raise TypeError(f"{label} is a {name}, which has no data; {_FIX}")
    if not tensor.numel():
        return
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    needed = (tensor.storage_offset() + last + 1) * tensor.element_size()
    if storage.nbytes() < needed:
        raise ValueError(f"{label} needs {needed} bytes, but its storage was freed or shrunk")
    try:
        address = storage.data_ptr()
    except RuntimeError:
        address = 0
    if not address:
        raise TypeError(
            f"{label} is a {name} with no memory of its own; "
            "pass the plain tensor that holds its values, such as to_local() of a DTensor"
        )


@_never_compiled
def is_recorded_by_autograd(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        return torch.is_grad_enabled() and tensor.requires_grad


@_never_compiled
def note_read(tensor: Any) -> None:
    reads = WATCHED_READS.get(threading.get_ident())
    if reads is not None and is_recorded_by_autograd(tensor):
        reads.append(tensor)


@_never_compiled
def bump_version(tensor: Any) -> None:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


@_never_compiled
def implementation_address(tensor: Any) -> int:
    with sys.modules["torch"]._C.DisableTorchFunction():
        return tensor._cdata


# )"""
