"""The files that a CMake tree's install rules name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cudabuild._util.paths import is_within

PREFIX = "${CMAKE_INSTALL_PREFIX}"
_RULE = re.compile(
    r'file\(INSTALL DESTINATION "([^"]*)" TYPE (\w+) (.*?)\bFILES((?:\s+"[^"]*")+)'
    r'((?:"[^"]*"|[^")])*)',
    re.S,
)
_MATCH_RULE = re.compile(r'REGEX "([^"]*)"( EXCLUDE)?')
_SCRIPT = re.compile(r'include\("([^"]*/cmake_install\.cmake)"')
_PLAIN = ("FILE", "PROGRAM", "DIRECTORY")


class InstalledFile(NamedTuple):
    source: str  # may not exist yet
    destination: str  # absolute, or under PREFIX
    is_own_target: bool


def installed_files(binary_dir: str) -> Iterator[InstalledFile]:
    scripts = [Path(binary_dir, "cmake_install.cmake")]
    for script in scripts:
        text = os.fsdecode(script.read_bytes()) if script.exists() else ""
        scripts += map(Path, _SCRIPT.findall(text))
        for folder, kind, before, quoted, options in _RULE.findall(text):
            renamed = re.search(r'RENAME "([^"]*)"', before)
            for path in re.findall(r'"([^"]*)"', quoted):
                name = renamed[1] if renamed else os.path.basename(path)
                is_own = kind not in _PLAIN and is_within(path, binary_dir)
                for file in _walk(Path(path), options) if kind == "DIRECTORY" else [Path(path)]:
                    destination = Path(folder, name, file.relative_to(path))
                    yield InstalledFile(str(file), str(destination), is_own)


def _walk(top: Path, options: str) -> Iterator[Path]:
    """CMake has turned each PATTERN into a REGEX by now."""
    rules = [(_python_regex(regex), excludes) for regex, excludes in _MATCH_RULE.findall(options)]
    paths = [top]
    for path in paths:
        matches = [excludes for regex, excludes in rules if regex.search(str(path))]
        if any(matches):
            continue
        if path.is_dir() and (path == top or not path.is_symlink()):
            paths += path.glob("*")
        elif path.is_file() and (matches or "FILES_MATCHING" not in options):
            yield path


def _python_regex(quoted: str) -> re.Pattern[str]:
    """CMake's dialect has no counted repeats and no classes, nor escapes between brackets."""

    def translate(match: re.Match[str]) -> str:
        members = match[1]
        return "[" + re.sub(r"[\\\[]", r"\\\g<0>", members) if members else re.escape(match[0][-1])

    regex = quoted.replace("\\\\", "\\")
    return re.compile(re.sub(r"\[(\^?\]?[^\]]*\])|\\.|[{}]", translate, regex))
