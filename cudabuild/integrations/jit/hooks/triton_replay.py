"""Compile a saved Triton kernel again."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import reduce
from importlib import import_module
from types import ModuleType
from typing import Any
from unittest.mock import patch

from . import launch_sites, sources, triton_options, values
from . import triton as hook
from .replay import Outdated, cache_for
from .triton_tuners import config_of, layers_of, tuned_names


def compile_again(
    module: ModuleType, saved: dict[str, Any], launches: list[dict[str, Any]], capability: int
) -> None:
    """`launches` are one variant, or the configurations that an autotuner tries for one."""
    home, _, name = (saved.get("tuner") or f"{saved['module']}:{saved['name']}").partition(":")
    held = _held(module if home == saved["module"] else import_module(home), name)
    function = layers_of(held)[-1]
    if (now := hook.parameters_of(function)) != saved.get("parameters", ""):
        raise Outdated(_difference(saved.get("parameters", ""), now))
    for launch in launches:
        _require_the_same_site(function, launch["arguments"])
    tuner = next((layer for layer in layers_of(held) if hasattr(layer, "configs")), None)
    if not launches[0].get("tuned_for"):
        for launch in launches:
            _compile(function, launch["arguments"], capability)
        return
    if not tuner:
        raise Outdated("no autotuner by that name wraps it")
    tuner._cudabuild_holder = saved.get("tuner")
    hook.set_rivals(tuner, launches[0]["arguments"].get("rivals"))
    errors, tried = [], list(_of_todays_configs(tuner, saved, launches))
    for launch in tried:
        try:
            with hook.tuning(tuner):
                kernel = _compile(function, launch["arguments"], capability)
        except Exception as error:
            if not _is_skipped_by_the_autotuner(error):
                raise
            errors.append(error)
            continue
        if capability in launch.get("chosen_on", ()):
            hook.note_choice(kernel.hash)
    if len(errors) == len(tried):
        raise errors[0] if errors else Outdated("none of its configurations is left")


def _held(module: ModuleType, name: str) -> Any:
    try:
        held = reduce(getattr, name.split("."), module)
        layers_of(held)
    except AttributeError:
        raise Outdated("the file has no Triton kernel of that name") from None
    return held


def _difference(before: str, now: str) -> str:
    old, new = before.split(", "), now.split(", ")
    changes = [f"lost `{each}`" for each in old if each not in new]
    changes += (f"gained `{each}`" for each in new if each not in old)
    return f"its signature has {', '.join(changes) or 'another order'}"


def _require_the_same_site(function: Any, arguments: dict[str, Any]) -> None:
    if source := arguments.get("launched_in"):
        path = os.path.join(sources.root(), source)
        if not os.path.exists(path):
            raise Outdated(f"{source}, which launched it, no longer exists")
        now = launch_sites.fingerprint(path, arguments["launched_as"], function)
        sources.launching_files.update(now.files)
        if arguments["chosen_by"] not in (now.full, now.of_names):
            raise Outdated(f"{source} chooses its constants in another way")


def _of_todays_configs(
    tuner: Any, saved: dict[str, Any], launches: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    before, configs = saved.get("configs", []), list(map(config_of, tuner.configs))
    prunes = tuner.early_config_prune or tuner.perf_model
    derived = tuned_names(tuner) - {"num_warps", *(n for config in configs for n in config)}
    for config in configs:
        if known := [launch for launch in launches if launch.get("config") == config]:
            # The choice was made among the configurations of that day.
            yield from (each if configs == before else {**each, "chosen_on": []} for each in known)
        elif config in before and (prunes or derived):
            continue  # it was not tried for these arguments
        elif prunes:
            raise Outdated("it has a new configuration, which its rule may prune")
        elif derived:
            raise Outdated(f"it has a new configuration, from which {min(derived)} is computed")
        else:
            yield {"arguments": _with_config(launches[0], config)}


def _with_config(launch: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    arguments, old = launch["arguments"], launch.get("config", {})
    if any("tensordesc" in str(kind) for kind in arguments["signature"].values()):
        raise Outdated("it has a new configuration, which may change its tensor descriptors")
    options = {name: value for name, value in arguments["options"].items() if name not in old}
    options.update(triton_options.changed(config))
    constants = {
        name: value for name, value in config.items() if name not in triton_options.usual()
    }
    return {**arguments, "constants": {**arguments["constants"], **constants}, "options": options}


def _is_skipped_by_the_autotuner(error: Exception) -> bool:
    return type(error).__name__ in ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")


def _compile(function: Any, arguments: dict[str, Any], capability: int) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    def path(name: str) -> tuple[int, ...]:
        head, *rest = name.split(".")
        return function.arg_names.index(head), *map(int, rest)

    types = arguments["signature"]
    source = ASTSource
    if function.is_gluon():
        from triton.experimental.gluon._runtime import GluonASTSource

        source = GluonASTSource
    # Triton's cache misses a constant that is read as `module.NAME`.
    passed = (values.decoded(value) for value in arguments["constants"].values())
    namespaces = [function.__globals__, *(getattr(each, "__globals__", {}) for each in passed)]
    triton.knobs.cache.dir = cache_for(sources.inputs_of(namespaces))
    options = {name: values.decoded(value) for name, value in arguments["options"].items()}
    with patch.dict(os.environ, arguments.get("variables", {})):
        return triton.compile(
            source(
                function,
                {name: values.decoded(types.get(name, "constexpr")) for name in function.arg_names},
                {
                    path(name): values.decoded(value)
                    for name, value in arguments["constants"].items()
                },
                {
                    path(name): [["tt.divisibility", n]]
                    for name, n in arguments["divisibility"].items()
                },
            ),
            target=GPUTarget("cuda", capability, 32),
            options={**options, "extern_libs": arguments.get("libraries") or None},
        )
