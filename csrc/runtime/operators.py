R"""(A module's as_torch_op: a PyTorch operator from one of its functions.

This file is also one raw string of C++, which functions.cpp includes. A module therefore carries
this code, and needs neither cudabuild nor torch's headers. It must work on Python 3.10.
"""

import functools
import inspect
import json
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

Function = Callable[..., Any]
# Shared by all modules, so that a reloaded one finds the operator of its earlier version.
_registered = vars(sys.modules.setdefault("_cudabuild_operators", types.ModuleType("operators")))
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
    kernel = _Kernel(name, getattr(module, function), parameters, outputs, backward, setup_context)
    if name not in _registered:
        _registered[name] = _Registration(namespace, own_name, kernel)
    elif _registered[name].kernel.schema != kernel.schema:
        raise ValueError(
            f"{name} is registered as {_registered[name].kernel.schema}, and is now {kernel.schema}"
            "\n  fix: give the operator another name, or restart Python"
        )
    _registered[name].kernel = kernel
    return _registered[name].operator


def _parameters_of(module: types.ModuleType, function: str) -> list[Parameter]:
    known = module._cudabuild_functions
    if function not in known:
        raise ValueError(f"the module has no function {function!r}\n  fix: name one of {[*known]}")
    (has_result, fields), _ = known[function]
    shown = inspect.signature(getattr(module, function)).parameters.values()
    parameters = [Parameter(p.name, p.default, *f) for p, f in zip(shown, fields, strict=True)]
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
        function: Function,
        parameters: Sequence[Parameter],
        outputs: Function | None,
        backward: Function | None,
        setup_context: Function | None,
    ) -> None:
        self.name, self.function, self.outputs = name, function, outputs
        self.backward, self.setup_context = backward, setup_context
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
        results = ", ".join(["Tensor"] * len(self.results))
        self.schema = f"({', '.join(words)}) -> " + (
            "Tensor" if results == "Tensor" else f"({results})"
        )

    def run(self, given: tuple[Any, ...], *, is_fake: bool = False) -> Any:
        # The dispatcher leaves out the last arguments where they equal their defaults.
        arguments = [*given, *self.defaults[len(given) :]]
        for i in self.dense:
            if arguments[i] is not None:
                arguments[i] = arguments[i].contiguous()
        made = self.outputs(*arguments) if self.outputs else None
        results = () if made is None else (made,) if isinstance(made, torch.Tensor) else tuple(made)
        if len(results) != len(self.results):
            raise TypeError(f"outputs of {self.name} must give {len(self.results)} new tensors")
        if not is_fake:
            for i in self.computed:
                arguments[i] = ... if arguments[i] is None else arguments[i]
            for i, result in zip(self.results, results, strict=False):
                arguments.insert(i, result)
            self.function(*arguments)
            for i in self.written:
                if i < len(given) and arguments[i] is not given[i]:
                    given[i].copy_(arguments[i])
        return results[0] if len(results) == 1 else results or None


def _in_schema(parameter: Parameter, position: int, *, has_default: bool) -> str:
    kind = parameter.type + f"(a{position}!)" * parameter.is_written + "[]" * parameter.is_sequence
    default = None if parameter.default is ... else parameter.default
    kind += "?" if parameter.is_optional or (has_default and default is None) else ""
    text = json.dumps(default) if isinstance(default, str | list) else repr(default)
    return f"{kind} {parameter.name}" + (f"={text}" if has_default else "")


class _Registration:
    def __init__(self, namespace: str, name: str, kernel: _Kernel) -> None:
        self.kernel, self._is_plain = kernel, {}
        self._library = library = torch.library.Library(namespace, "FRAGMENT")
        library.define(name + kernel.schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.operator = getattr(getattr(torch.ops, namespace), name).default
        library.impl(name, lambda *given: self.kernel.run(given), "CompositeExplicitAutograd")
        library.impl(name, self._under_autograd, "Autograd", with_keyset=True)
        fake = lambda *given: self.kernel.run(given, is_fake=True)  # noqa: E731
        torch.library.register_fake(kernel.name, fake, lib=library)
        steps = {"forward": staticmethod(self._forward), "backward": staticmethod(self._backward)}
        self._differentiable = type(f"{namespace}_{name}", (torch.autograd.Function,), steps)

    def _under_autograd(self, keys: Any, *given: Any) -> Any:
        is_recorded = torch.is_grad_enabled() and any(map(_requires_grad, given))
        if is_recorded or (forward_ad._current_level >= 0 and any(map(_has_tangent, given))):
            if not self.kernel.outputs:
                raise RuntimeError(
                    f"{self.kernel.name} writes in place, so autograd cannot follow it"
                    "\n  fix: call it under torch.no_grad(), or give it outputs and a backward"
                )
            return self._differentiable.apply(*given, *self.kernel.defaults[len(given) :])
        # With nothing between us and the backend, a second trip through the dispatcher is saved.
        if (number := keys.raw_repr()) not in self._is_plain:
            below = keys & torch._C._after_autograd_keyset
            self._is_plain[number] = below.highestPriorityTypeId() in _BACKENDS
        if self._is_plain[number]:
            return self.kernel.run(given)
        with torch._C._AutoDispatchBelowAutograd():
            return self.operator(*given)

    def _forward(self, ctx: Any, *given: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            output = self.operator(*given)
        ctx._cudabuild_kernel = kernel = self.kernel
        if kernel.setup_context:
            kernel.setup_context(ctx, given, output)
        return output

    def _backward(self, ctx: Any, *gradients: Any) -> Any:
        if not (kernel := ctx._cudabuild_kernel).backward:
            raise RuntimeError(f"{kernel.name} has no backward\n  fix: give as_torch_op one")
        found = kernel.backward(ctx, *gradients)
        found = found if isinstance(found, tuple) else (found,)
        # As with torch's own, it may leave out the last arguments where they need no gradient.
        needs = ctx.needs_input_grad[len(found) :]
        return found if any(needs) else (*found, *[None] * len(needs))


def _requires_grad(value: Any) -> bool:
    return getattr(value, "requires_grad", False)


def _has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


# )"""
