R"""(A module's as_torch_op: a PyTorch operator from one of its functions.

This file is also one raw string of C++, which functions.cpp includes. A module therefore carries
this code, and needs neither cudabuild nor torch's headers. It must work on Python 3.10.
"""

import functools
import inspect
import json
import sys
import threading
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

Function = Callable[..., Any]
# Shared by all modules, so that a reloaded one finds the operator of its earlier version.
_registered = vars(sys.modules.setdefault("_cudabuild_operators", types.ModuleType("operators")))
# Plain functions of any module add the tensors that they read here: see frameworks.py.
_shared = sys.modules.setdefault("_cudabuild_reads", types.ModuleType("reads"))
_watched_reads = vars(_shared).setdefault("watched", {})
_BACKENDS = (torch.DispatchKey.CPU, torch.DispatchKey.CUDA)
_REQUIRED = inspect.Parameter.empty


class Parameter(NamedTuple):
    name: str
    default: Any  # ... stands for one that only C++ can compute
    type: str
    is_sequence: bool
    is_optional: bool
    is_written: bool
    takes_gaps: bool


def for_module(module: types.ModuleType) -> Function:
    return functools.partial(as_torch_op, module)


def as_torch_op(
    module: types.ModuleType,
    function: str,
    name: str,
    *,
    outputs: Function | None = None,
    backward: Function | None = None,
    setup_context: Function | None = None,
) -> Any:
    parameters = _parameters_of(module, function)
    namespace, _, own_name = name.partition("::")
    if not (namespace.isidentifier() and own_name.isidentifier()):
        raise ValueError(f"{name!r} cannot name an operator\n  fix: write it as mylib::{function}")
    if not outputs and (backward or setup_context):
        raise ValueError(f"{name} writes in place, so it has no backward\n  fix: give it outputs")
    calls = module._cudabuild_functions[function][2:]
    kernel = _Kernel(name, calls, parameters, outputs, backward, setup_context)
    if name not in _registered:
        _registered[name] = _Registration(namespace, own_name, kernel)
    elif _registered[name].kernel.schema != kernel.schema:
        raise ValueError(
            f"{name} is registered as {_registered[name].kernel.schema}, and is now {kernel.schema}"
            "\n  fix: give the operator another name, or restart Python"
        )
    if _registered[name].was_traced:  # compiled code and its CUDA graphs hold the earlier one
        torch.compiler.reset()
    _registered[name].kernel, _registered[name].was_traced = kernel, False
    return _registered[name].operator


def _parameters_of(module: types.ModuleType, function: str) -> list[Parameter]:
    known = module._cudabuild_functions
    if function not in known:
        raise ValueError(f"the module has no function {function!r}\n  fix: name one of {[*known]}")
    has_result, fields = known[function][0]
    shown = inspect.signature(getattr(module, function)).parameters.values()
    parameters = [
        # A schema cannot spell a default beyond int64_t.
        Parameter(p.name, ... if type(p.default) is int and p.default >> 63 > 0 else p.default, *f)
        for p, f in zip(shown, fields, strict=True)
    ]
    if has_result or not any(parameter.is_written for parameter in parameters):
        raise TypeError(
            f"{function} cannot be an operator: torch.compile follows only writes to arrays"
            "\n  fix: make it return void, and write its results to arrays that are not const"
        )
    return parameters


class _Kernel:
    """What the operator does. A reload replaces this part."""

    def __init__(
        self,
        name: str,
        calls: Sequence[Function],
        parameters: Sequence[Parameter],
        outputs: Function | None,
        backward: Function | None,
        setup_context: Function | None,
    ) -> None:
        in_place, returning, self.check_originals = calls
        self.name, self.function, self.outputs = name, returning if outputs else in_place, outputs
        self.backward, self.setup_context = backward, setup_context and _by_keyword(setup_context)
        taken = [p for p in parameters if not (outputs and p.is_written)]
        self.results = [i for i, p in enumerate(parameters) if outputs and p.is_written]
        self.dense = [i for i, p in enumerate(taken) if p.type == "Tensor" and not p.takes_gaps]
        self.written = [i for i, p in enumerate(taken) if p.is_written]
        # None cannot ask for the default of a std::optional, and only the last ones can have any.
        required = (p.default is _REQUIRED or (p.default is ... and p.is_optional) for p in taken)
        first = max((i + 1 for i, is_required in enumerate(required) if is_required), default=0)
        self.computed = [i for i, p in enumerate(taken) if p.default is ... and i >= first]
        self.defaults = tuple(None if p.default is ... else p.default for p in taken)
        words = (_in_schema(p, i, has_default=i >= first) for i, p in enumerate(taken))
        # An `outputs` that reuses its memory does so at once, so later calls pay for no check.
        self._calls_to_watch, self._earlier = 16 if outputs else 0, weakref.WeakSet[Any]()
        results = ", ".join(["Tensor"] * len(self.results))
        self.schema = f"({', '.join(words)}) -> " + (
            "Tensor" if results == "Tensor" else f"({results})"
        )

    def run(self, given: tuple[Any, ...], *, is_fake: bool = False) -> Any:
        # The dispatcher leaves out the last arguments where they equal their defaults.
        arguments = [*given, *self.defaults[len(given) :]]
        has_copies = False
        for i in self.dense:
            if (tensor := arguments[i]) is not None and not tensor.is_contiguous():
                has_copies = True
        if has_copies:
            self._copy_those_with_gaps(arguments, is_fake)
        made = self.outputs(*arguments) if self.outputs else None
        results = () if made is None else (made,) if isinstance(made, torch.Tensor) else tuple(made)
        if len(results) != len(self.results):
            raise TypeError(f"outputs of {self.name} must give {len(self.results)} new tensors")
        if not is_fake:
            if self._calls_to_watch:
                self._require_new(results)
            for i in self.computed:
                arguments[i] = ... if arguments[i] is None else arguments[i]
            for i, result in zip(self.results, results, strict=False):
                arguments.insert(i, result)
            self.function(*arguments)
            for i in self.written if has_copies else ():
                if i < len(given) and arguments[i] is not given[i]:
                    given[i].copy_(arguments[i])
        return results[0] if len(results) == 1 else results or None

    def _require_new(self, results: Sequence[Any]) -> None:
        storages = [result.untyped_storage() for result in results if result.numel()]
        if any(storage in self._earlier for storage in storages):
            raise ValueError(
                f"outputs of {self.name} gives a tensor that shares memory with an earlier result"
                "\n  fix: allocate each result, or pass the buffer to an operator with no outputs"
            )
        self._earlier.update(storages)
        self._calls_to_watch = max(self._calls_to_watch - 1, 0)

    def _copy_those_with_gaps(self, arguments: list[Any], is_fake: bool) -> None:
        """An array that is given twice has one copy, also where a parameter takes its gaps."""
        if self.written and not is_fake:
            self.check_originals(*arguments)
        tensors = {i: each for i, each in enumerate(arguments) if isinstance(each, torch.Tensor)}
        views = {i: i if is_fake else _view_of(tensor) for i, tensor in tensors.items()}
        copies = {views[i]: tensors[i].contiguous() for i in self.dense if i in tensors}
        for i, tensor in tensors.items():
            arguments[i] = copies.get(views[i], tensor)


def _view_of(tensor: Any) -> object:
    layout = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    return (*layout, tensor.is_neg(), tensor.is_conj())


def _by_keyword(setup_context: Function) -> Function:
    """torch passes these by name. One that calls them otherwise gets them in order."""
    try:
        inspect.signature(setup_context).bind(ctx=None, inputs=None, output=None)
    except TypeError:
        return lambda ctx, inputs, output: setup_context(ctx, inputs, output)
    return setup_context


def _in_schema(parameter: Parameter, position: int, *, has_default: bool) -> str:
    kind = parameter.type + f"(a{position}!)" * parameter.is_written + "[]" * parameter.is_sequence
    default = None if parameter.default is ... else parameter.default
    kind += "?" if parameter.is_optional or (has_default and default is None) else ""
    text = json.dumps(default) if isinstance(default, str | list) else repr(default)
    return f"{kind} {parameter.name}" + (f"={text}" if has_default else "")


class _Registration:
    def __init__(self, namespace: str, name: str, kernel: _Kernel) -> None:
        self.kernel, self.was_traced, self._is_plain = kernel, False, {}
        self._may_be_cached = bool(kernel.outputs)
        self._library = library = torch.library.Library(namespace, "FRAGMENT")
        library.define(name + kernel.schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.operator = getattr(getattr(torch.ops, namespace), name).default
        library.impl(name, lambda *given: self.kernel.run(given), "CompositeExplicitAutograd")
        library.impl(name, self._under_autograd, "Autograd", with_keyset=True)
        if kernel.written:
            library.impl(name, self._raising_versions, "ADInplaceOrView", with_keyset=True)
        torch.library.register_fake(kernel.name, self._fake, lib=library)
        steps = {"forward": staticmethod(self._forward), "backward": staticmethod(self._backward)}
        self._differentiable = type(f"{namespace}_{name}", (torch.autograd.Function,), steps)

    def _fake(self, *given: Any) -> Any:
        if self._may_be_cached:
            self._may_be_cached = False
            _keep_out_of_autograds_cache(self.operator)
            _key_inductors_cache_by_the_results(self.operator)
        self.was_traced = True
        return self.kernel.run(given, is_fake=True)

    def _under_autograd(self, keys: Any, *given: Any) -> Any:
        is_recorded = torch.is_grad_enabled() and any(map(_requires_grad, given))
        if is_recorded or (forward_ad._current_level >= 0 and any(map(_has_tangent, given))):
            if not self.kernel.outputs:
                # In a backward, no_grad would lose the second derivative.
                is_backward = threading.get_ident() in _watched_reads
                raise RuntimeError(
                    f"{self.kernel.name} writes in place, so autograd cannot follow it\n  fix: "
                    + ("" if is_backward else "call it under torch.no_grad(), or ")
                    + "give it outputs and a backward"
                )
            return self._differentiable.apply(*given, *self.kernel.defaults[len(given) :])
        if self._goes_straight_to_a_backend(keys):
            return self.kernel.run(given)
        with torch._C._AutoDispatchBelowAutograd():
            return self.operator(*given)

    def _raising_versions(self, keys: Any, *given: Any) -> Any:
        """Below a mode or a subclass, the function may see another tensor than the caller's."""
        if self._goes_straight_to_a_backend(keys):
            return self.kernel.run(given)
        for tensor in (given[i] for i in self.kernel.written if i < len(given)):
            if tensor is not None and not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
        return self.operator.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *given)

    def _goes_straight_to_a_backend(self, keys: Any) -> bool:
        """Then a second trip through the dispatcher is saved."""
        if (is_plain := self._is_plain.get(number := keys.raw_repr())) is None:
            below = keys & torch._C._after_ADInplaceOrView_keyset
            is_plain = self._is_plain[number] = below.highestPriorityTypeId() in _BACKENDS
        return is_plain

    def _forward(self, ctx: Any, *given: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            output = self.operator(*given)
        ctx._cudabuild_kernel = kernel = self.kernel
        if kernel.setup_context:
            kernel.setup_context(ctx=ctx, inputs=given, output=output)
        return output

    def _backward(self, ctx: Any, *gradients: Any) -> Any:
        if not (kernel := ctx._cudabuild_kernel).backward:
            raise RuntimeError(f"{kernel.name} has no backward\n  fix: give as_torch_op one")
        found, reads = _noting_reads(kernel.backward, ctx, gradients)
        found = found if isinstance(found, tuple) else (found,)
        if reads:
            found = tuple(g if g is None else _Opaque.apply(kernel.name, g, *reads) for g in found)
        # As with torch's own, it may leave out the last arguments where they need no gradient.
        needs = ctx.needs_input_grad[len(found) :]
        return found if any(needs) else (*found, *[None] * len(needs))


def _noting_reads(backward: Function, ctx: Any, gradients: Sequence[Any]) -> tuple[Any, list[Any]]:
    """With the tensors that require grad and that a plain function read, under create_graph."""
    if not torch.is_grad_enabled():
        return backward(ctx, *gradients), []
    thread = threading.get_ident()
    outer, _watched_reads[thread] = _watched_reads.get(thread), (reads := [])
    try:
        return backward(ctx, *gradients), reads
    finally:
        del _watched_reads[thread]
        _watched_reads.update({} if outer is None else {thread: outer})


class _Opaque(torch.autograd.Function):
    """A gradient that depends on tensors in a way that autograd did not see."""

    @staticmethod
    def forward(ctx: Any, name: str, gradient: Any, *_: Any) -> Any:
        ctx.operator = name
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, _: Any) -> Any:
        raise RuntimeError(
            f"the backward of {ctx.operator} calls a plain function, so it has no second derivative"
            "\n  fix: make that function an operator too, with a backward of its own"
        )


def _keep_out_of_autograds_cache(operator: Any) -> None:
    """torch.compile keeps a traced backward on disk by the operator's name, and misses an edit.

    Inductor's own cache goes by the traced graphs, so the kernels are still reused.
    """
    from torch._functorch._aot_autograd import autograd_cache

    check = autograd_cache.check_node_safe

    def checking(node: Any) -> None:
        if node.target is operator or node.target is operator.overloadpacket:
            raise autograd_cache.BypassAOTAutogradCache(f"the backward of {operator} may change")
        check(node)

    autograd_cache.check_node_safe = checking


def _key_inductors_cache_by_the_results(operator: Any) -> None:
    """Its key has a graph's inputs, and misses an edit to the shapes that `outputs` gives."""
    from torch._inductor.codecache import FxGraphHashDetails

    describe = FxGraphHashDetails.__init__

    def describing(self: Any, gm: Any, *others: Any, **keywords: Any) -> None:
        describe(self, gm, *others, **keywords)
        graphs = (each.graph for each in (gm.modules() if gm else ()) if hasattr(each, "graph"))
        made = [n.meta.get("val") for graph in graphs for n in graph.nodes if n.target is operator]
        if tensors := [t for t in torch.utils._pytree.tree_leaves(made) if t is not None]:
            vars(self)[str(operator)] = str([(t.dtype, t.shape, t.stride()) for t in tensors])

    FxGraphHashDetails.__init__ = describing


def _requires_grad(value: Any) -> bool:
    return getattr(value, "requires_grad", False)


def _has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


# )"""
