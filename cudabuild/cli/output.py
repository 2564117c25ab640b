"""The -o option: where a result goes, and what it may never replace."""

from pathlib import Path

from cudabuild._util.errors import CudabuildError
from cudabuild.analysis.binaries.containers import is_binary
from cudabuild.gate.baseline_file import BASELINE_FORMAT
from cudabuild.model.report_folder import REPORT_JSON, ReportFolder

_STANDARD_OUTPUT = ("-", "/dev/stdout")
_SOURCE_ENDINGS = (
    *(".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c", ".h", ".hh", ".hpp", ".hxx"),
    *(".py", ".toml", "setup.cfg", "CMakeLists.txt", ".cmake", "akefile", ".mk", "meson.build"),
)


def output_path(text: str) -> Path | None:
    return None if text in _STANDARD_OUTPUT else Path(text)


def refuse_to_overwrite(output: Path, inputs: list[str], *, is_report: bool) -> None:
    if output.is_file() and (what := _precious(output, inputs, is_report)):
        raise CudabuildError(f"-o would overwrite {output}, which is {what}", "name another file")


def _precious(output: Path, inputs: list[str], is_report: bool) -> str | None:
    read = (
        path / REPORT_JSON if path.is_dir() and not ReportFolder(path).has_records() else path
        for path in map(Path, inputs)
    )
    if any(path.is_file() and path.samefile(output) for path in read):
        return "an input"
    if is_binary(output):
        return "a compiled file"
    if output.name.endswith(_SOURCE_ENDINGS):
        return "a source file or a build script"
    with output.open("rb") as stream:
        head = stream.read(512)
    # By content, since the settings that name the baseline may be what is broken.
    if any(f'"{BASELINE_FORMAT}"'.encode(form) in head for form in ("utf-8", "utf-16-le")):
        return "a baseline"
    if not is_report and output.name == REPORT_JSON and ReportFolder(output.parent).has_records():
        return "a build's report"
    return None
