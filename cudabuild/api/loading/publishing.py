"""Put a loaded module's rows into the project's report folder, for the gate."""

import inspect
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from cudabuild._util.context import enclosing_run_id
from cudabuild._util.paths import PACKAGE, is_within, project_root, split_installed
from cudabuild._util.user_cache import holding_lock
from cudabuild.api.loading.builder import Built
from cudabuild.engine.reporting import current_report
from cudabuild.freshness.scripts import hash_scripts
from cudabuild.model.report_folder import ReportFolder
from cudabuild.records import loads
from cudabuild.records.search import Search
from cudabuild.settings.config import Config
from cudabuild.settings.loading import load_config


def publish(name: str, built: Built, strings: Iterable[str], config: Config) -> None:
    """A loaded string is out of date when a file that may have supplied it changes."""
    own_callers = hash_scripts(callers := _callers(), config)
    suppliers = hash_scripts([*_imported_files(), *_files_quoted_in(list(strings), config)], config)
    origin = next((p for c in callers if (p := _relative(c, config)) in own_callers), None)
    folder = ReportFolder(config.report_dir)
    with holding_lock(folder.journal):
        loads.publish(
            config,
            loads.this_run(),
            name,
            built.identity,
            built.records,
            own_callers | suppliers,
            origin,
        )
        folder.write_report(current_report(config))


def gated_project(here: Config) -> Config | None:
    """The project that takes the rows, if one asks for them."""
    start = _starting_folder()
    for config in (here,) if start == Path.cwd() else (load_config(start=start), here):
        if config.settings.report or config.is_override("report-dir") or enclosing_run_id():
            return config
    return None


def _starting_folder() -> Path:
    """Of the project that the program started in, although a test may have changed folder since."""
    here, callers = Path.cwd(), _callers()
    started = Path(os.path.realpath(os.environ.get("PWD") or here))
    if started == here:
        return here
    # PWD is the shell's, so it is wrong in a program that another program started elsewhere.
    for folder in (here, started, *(Path(caller).parent for caller in reversed(callers))):
        root = project_root(folder)
        is_project = (root / "pyproject.toml").exists() or (root / ".git").exists()
        if (is_project or folder == started) and any(is_within(c, root) for c in callers):
            return folder if is_project or not is_within(here, root) else here
    return here


def _callers() -> list[str]:
    """The user's files on the stack, from the innermost."""
    frame, names = inspect.currentframe(), []
    while frame := frame and frame.f_back:
        names.append(frame.f_code.co_filename)
    return _users_files(names)


def _imported_files() -> list[str]:
    modules = list(sys.modules.values())
    paths = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    return _users_files(p for p in paths if isinstance(p, str) and p.endswith(".py"))


def _users_files(paths: Iterable[str]) -> list[str]:
    pythons = (PACKAGE, os.path.dirname(os.__file__), os.path.dirname(sys.executable))
    others = (
        p for p in paths if not split_installed(p) and not any(is_within(p, f) for f in pythons)
    )
    return [os.path.realpath(path) for path in others if os.path.isfile(path)]


def _files_quoted_in(strings: Sequence[str], config: Config) -> list[str]:
    """As by `load_inline(Path("k.cu").read_text())`."""
    sources = Search(config).cuda_sources() if strings else []
    texts = ((path, Path(path).read_text(errors="replace").strip()) for path in sources)
    return [path for path, text in texts if text and any(text in string for string in strings)]


def _relative(path: str, config: Config) -> str:
    return os.path.relpath(path, config.root)
