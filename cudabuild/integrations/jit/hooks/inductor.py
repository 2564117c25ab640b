"""The kernels of torch.compile, each at its first launch.

Triton's listener misses them when torch takes them from its own cache, and knows only the file
that torch generated.
"""

from __future__ import annotations

import functools
import os
import re
import sys
import threading
import weakref
from typing import Any

from . import sources, spool, triton

_FRAMEWORK = ("torch", "triton", "functorch")
_seen: weakref.WeakSet[Any] = weakref.WeakSet()


def hook(heuristics: Any) -> None:
    run = heuristics.CachingAutotuner.run

    @functools.wraps(run)
    def recording(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self in _seen:
            return run(self, *args, **kwargs)
        tried: list[Any] = []
        with spool.guarded("inductor"):
            tried += self.compile_results  # torch drops the losers
        result = run(self, *args, **kwargs)
        _seen.add(self)
        with spool.guarded("inductor"):
            if self.device_props.type == "cuda":
                _record(heuristics, self, tried, is_trial=bool(kwargs.get("benchmark_run")))
        return result

    heuristics.CachingAutotuner.run = recording


def _record(heuristics: Any, tuner: Any, tried: list[Any], *, is_trial: bool) -> None:
    """A trial is one of several templates that torch times before it generates the graph."""
    results = {r.kernel.hash: r for r in (*tried, *tuner.compile_results)}
    results = {heuristics.triton_hash_to_path_key(key): result for key, result in results.items()}
    winners = [launcher.cache_hash for launcher in tuner.launchers]
    cache = heuristics.triton_cache_dir(tuner.device_props.index or 0)
    namespace, path = _compiled_function()
    for key in dict.fromkeys([*results, *winners]):
        # Tuning by coordinate descent keeps only the launcher of what it finds.
        result = results.get(key) or next(iter(results.values()))
        config = results[key].config if key in results else tuner.launchers[0].config
        launch = _launch(tuner, result.compile_meta, config)
        cubin, shared, warps = _compiled(results.get(key), os.path.join(cache, key))
        tuned_names = {"num_warps", *config.all_kwargs()}
        spool.kernel(
            "inductor",
            cubin,
            key=key,
            capability=int(tuner.device_props.cc),
            source=sources.source_name(path),
            inputs=sources.inputs_of([namespace]),
            # The number counts the kernels of a graph, so an unrelated edit changes it.
            name=re.sub(r"_\d+$", "", tuner.inductor_meta.get("kernel_name") or "") or None,
            variant=_hints(tuner) + triton.variant_of(launch),
            tuned_for=_hints(tuner) + triton.variant_of(launch, without=tuned_names),
            is_trial=is_trial,
            threads=warps * 32,
            dynamic_shared_bytes=shared,
        )
    for key in () if is_trial else winners:
        triton.note_choice(key)


def _launch(tuner: Any, meta: dict[str, Any], config: Any) -> dict[str, Any]:
    constants = {**meta["constants"], **config.kwargs}
    signature = {name: kind for name, kind in meta["signature"].items() if name not in constants}
    launch = triton.launch_of(list(meta["signature"]), signature, constants, meta["configs"][0])
    stages = {"num_stages": config.num_stages} if config.num_stages != 1 else {}
    return {**launch, "options": {"num_warps": config.num_warps, **stages}}


def _hints(tuner: Any) -> str:
    """torch writes the sizes into the kernel's source, and rounds them up for these."""
    return "".join(f"{name}<={size}, " for name, size in (tuner.size_hints or {}).items())


def _compiled(result: Any, folder: str) -> tuple[bytes, int, int]:
    """The cubin, its shared memory and its warps."""
    import glob
    import json

    kernel = getattr(result, "kernel", None)
    cubin = getattr(kernel, "kernel", None) or getattr(kernel, "cubin_raw", None)
    stored = glob.glob(f"{glob.escape(folder)}/*.cubin")
    if kernel is None:
        metadata = json.loads(sources.content_of(stored[0].removesuffix("cubin") + "json"))
        return sources.content_of(stored[0]), metadata["shared"], metadata["num_warps"]
    facts = getattr(kernel, "metadata", kernel)
    return cubin or sources.content_of(stored[0]), facts.shared, facts.num_warps


def _compiled_function() -> tuple[dict[str, Any], str]:
    """Its globals and its file. A backward pass runs in a thread, while the main one waits."""
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = [f for top in (sys._getframe(), main) for f in sources.callers(top, *_FRAMEWORK)]
    if not frames:
        return {}, "torch.compile"
    # The project asked for this compile, even where the model is another package's.
    own = (frame for frame in frames if sources.project_file(frame.f_code.co_filename))
    frame = next(own, frames[0])
    return frame.f_globals, frame.f_code.co_filename
