"""The steps of a load that is not cached: build, report, import and warn."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from msgspec.structs import replace

from cudabuild._util.documents import as_json
from cudabuild._util.errors import CudabuildError
from cudabuild.analysis.limit_table import LimitTable
from cudabuild.api.loading import loaded, publishing
from cudabuild.api.loading.builder import Built, Inline, Request, built, request_from
from cudabuild.api.loading.cached_load import CachedLoad
from cudabuild.api.result import inspection_of
from cudabuild.bindings.exposed import entry_of
from cudabuild.gate import limits, slowdowns
from cudabuild.model.report import Function
from cudabuild.settings.config import Config
from cudabuild.settings.loading import Override, load_config

T = TypeVar("T")

_OWN_MODULE = re.compile(
    r"^\s*(?:PYBIND11_MODULE|NB_MODULE)\s*\(\s*(\w+)|\bPyInit_(\w+)\s*\(", re.MULTILINE
)


def inline_request(source: str, name: str | None, keywords: dict[str, Any]) -> Request:
    request = request_from(name or "inline", keywords)
    functions, own = request.extension.functions, _OWN_MODULE.search(source)
    if not functions and not own:
        raise CudabuildError(
            "the source has no PYBIND11_MODULE or NB_MODULE, and no function is named",
            'name the host functions to expose, as in functions=["scale"]',
        )
    declared = own and (own[1] or own[2])
    if not name:
        by_functions = "_".join(list(dict.fromkeys(entry_of(f).name for f in functions))[:3])
        name = declared if declared and not declared.isupper() else by_functions or "inline"
        request = request_from(name if name.isidentifier() else "inline", keywords)
    return request


def with_sources(request: Request, sources: str | list[str]) -> Request:
    paths = [sources] if isinstance(sources, str) else sources
    if not isinstance(paths, list) or not all(isinstance(path, str) for path in paths):
        raise CudabuildError(f"the sources are {sources!r}", "give a path, or a list of paths")
    return request._replace(extension=replace(request.extension, sources=paths))


def build_and_use(
    request: Request,
    strings: Mapping[str, Inline],
    use: Callable[[Built], T],
    *,
    cached: CachedLoad | None = None,
    verbose: bool = False,
    cache: Path | None = None,
) -> T:
    config = load_config([Override("verbose", "1", "verbose=True")] if verbose else [])
    name, gated = request.extension.name, publishing.gated_project(config)
    with built(request, strings, config, cache) as result:
        if gated:
            publishing.publish(name, result, (string.text for string in strings.values()), gated)
        others = list(dict.fromkeys([*config.warnings, *result.listener.warnings]))
        spills = _spills(result.report.rows, config) + _broken_limits(result.report.rows, config)
        made = use(result)
        # A torch module that had to leave the shared registry here need not in the next process.
        is_reload = request.extension.torch and loaded.has_shared_types_of(
            name, but=result.library.version
        )
        if cached and result.watched and not (gated or config.settings.verbose or is_reload):
            report, watched = as_json(result.report), [*result.watched, str(config.baseline)]
            cached.write(result.folder, result.library, report, watched, others, spills)
    loaded.warn(others, spills, depth=4)
    return made


def imported(result: Built) -> ModuleType:
    module = loaded.import_library(result.library)
    vars(module)["__cudabuild__"] = inspection_of(result.report, result.listener.log)
    return module


def _spills(rows: Sequence[Function], config: Config) -> list[str]:
    """One for each kernel, at its worst arch. A limit that allows the spill silences it."""
    rules, messages = LimitTable(config.settings.limits), {}
    for row in sorted((row for row in rows if row.worst_spill), key=lambda row: row.worst_spill):
        allowed = {k: bound for k, bound in rules.about(row).items() if k == limits.SPILL_KEY}
        if not allowed or any(limits.breaches(row, allowed)):
            stores, loads = max(part.spills for part in (row, *row.callees))
            shared = f", and {row.shared_spill} into shared memory" if row.shared_spill else ""
            messages[row.name] = (
                f"{row.name} in {row.source} spills on {row.arch}: "
                f"{stores} bytes stored, {loads} loaded{shared}"
            )
    return list(messages.values())


def _broken_limits(rows: Sequence[Function], config: Config) -> list[str]:
    """Of `require` and `forbid`, once for all archs."""
    rules = LimitTable(config.settings.limits)
    findings = (found for row in rows for found in slowdowns.breaches(row, rules.matching(row)))
    messages = {
        (f.kernel, f.message): f"{f.kernel} in {f.source}, on {f.arch}: {f.message}"
        for f in findings
    }
    return list(messages.values())
