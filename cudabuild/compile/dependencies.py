"""The files that a compile read: listing them, hashing them, and naming them in reports."""

import os
import re
import sysconfig
import time
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from cudabuild import files
from cudabuild.compile.stable_paths import LINKS
from cudabuild.compile.step import Step
from cudabuild.paths import CSRC, is_within, split_installed
from cudabuild.resources.records import UNVERIFIED

_DEPFILE_WORD = re.compile(r"(?:\\[ \t]|\S)+")
_ABSOLUTE_PATH = re.compile(r"""(?:(?<=-[IL])|(?<![\w./>~$}-]))/[^\s"',:()]+""")
_LINE_DIRECTIVE = re.compile(rb'#[ \t]*(?:line[ \t]+)?1[ \t]+"(.*)"')
_real_folder = cache(os.path.realpath)


def read_depfile(path: str | Path, cwd: str) -> list[str]:
    """Paths as the compiler spelled them, from `cwd`.

    gcc escapes `#` and `$`. nvcc does not, but passes on clang's octal escapes of accents.
    """
    text = os.fsdecode(Path(cwd, path).read_bytes()).replace("\\\n", " ")
    rules = (re.split(r":(?:\s|$)", line, maxsplit=1) for line in text.splitlines())
    words = (word for rule in rules if len(rule) == 2 for word in _DEPFILE_WORD.findall(rule[1]))
    found = []
    for word in words:
        name = os.path.join(cwd, re.sub(r"\\([ \t])", r"\1", word))
        if not os.path.exists(name):
            raw = re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), os.fsencode(name))
            name = os.fsdecode(raw).replace("\\#", "#").replace("$$", "$")
        found.append(name)
    missing = {name for name in found if not os.path.exists(name)}
    labels = _line_labels(found) if missing else set()
    only_labels = {name for name in missing if os.path.basename(name) in labels}
    return [name for name in dict.fromkeys(found) if name not in only_labels]


def _line_labels(paths: list[str]) -> set[str]:
    """nvcc also lists the name in a `#line 1 "name"`, which need not be a file."""
    texts = (Path(path).read_bytes() for path in paths if os.path.isfile(path))
    names = (name for text in texts for name in _LINE_DIRECTIVE.findall(text))
    return {os.path.basename(os.fsdecode(name)) for name in names}


def write_depfile(path: Path, target: str, dependencies: Iterable[str]) -> None:
    files.write(
        path, " \\\n ".join([f"{_for_make(target)}:", *map(_for_make, dependencies)]) + "\n"
    )


def add_to_depfile(path: Path, dependency: str) -> None:
    text = os.fsdecode(path.read_bytes())
    files.write(path, re.sub(r":(?=\s)", lambda _: f": {_for_make(dependency)}", text, count=1))


def _for_make(path: str) -> str:
    return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")


def digests_since(paths: Iterable[str], started: float) -> dict[str, str]:
    """Each file's hash, unless it may differ from what the compiler read."""
    digests = {}
    for path in paths:
        digest = files.file_digest(path)
        is_settled = digest and not started <= os.stat(path).st_ctime <= time.time()
        digests[path] = digest if digest and is_settled else UNVERIFIED
    return digests


def search_digest(folders: Iterable[str], dependencies: Iterable[str]) -> str:
    """Changes when a new header appears where it would hide one that the compile used."""
    used = {part for path in dependencies for part in path.split("/")}
    listings = ((f, sorted(used.intersection(os.listdir(f)))) for f in folders if os.path.isdir(f))
    return files.digest([(folder, names) for folder, names in listings if names])


class Naming:
    """Paths as reports show them: relative to the project, and the same on every machine."""

    def __init__(self, root: Path, step: Step, toolkit_top: str | None = None) -> None:
        self._root = str(root)
        self._step = step
        self._toolkit = (
            os.path.abspath(os.path.join(step.cwd, toolkit_top)) if toolkit_top else None
        )
        links = os.path.join(step.workspace, LINKS) if step.workspace else None
        generated = step.generated_dir
        if generated and is_within(root, generated):  # an in-source build
            generated = None
        labels = {
            links: "<site-packages>",
            self._toolkit: "<toolkit>",
            str(CSRC): "<cudabuild>",
            sysconfig.get_path("include"): "<python>",
            step.workspace: "<build>",
            generated: "<build>",
        }
        self._labels = {f: label for f, label in labels.items() if f and not is_within(root, f)}

    def source(self, path: str) -> str:
        absolute = self._absolute(path)
        return self._labelled(absolute) or os.path.relpath(absolute, self._root)

    def project_inputs(
        self, digests: dict[str, str], source: str, include_dirs: Sequence[str]
    ) -> dict[str, str]:
        """The project's own share of the dependencies, which the gate checks for later edits."""
        near = [os.path.join(self._step.cwd, f) for f in (os.path.dirname(source), *include_dirs)]
        inputs = {}
        for path, digest in digests.items():
            absolute = self._absolute(path)
            if self._labelled(absolute):
                continue
            related = os.path.commonpath([absolute, self._root]) not in ("/", "/usr", "/usr/local")
            is_source = absolute == self._absolute(source)
            nearby = related and any(is_within(path, folder) for folder in near)
            if is_source or nearby or is_within(absolute, self._root):
                inputs[os.path.relpath(absolute, self._root)] = digest
        return dict(sorted(inputs.items()))

    def text(self, text: str) -> str:
        """Flags and compiler messages, without this machine's folders."""
        for folder, label in self._labels.items():
            text = text.replace(folder, label)
        text = re.sub(
            re.escape(self._root) + r"(/|(?![\w.-]))", lambda m: "" if m[1] else ".", text
        )
        return _ABSOLUTE_PATH.sub(self._foreign, re.sub(r"tmpxft_[0-9a-f_]+-\d+_", "", text))

    def _foreign(self, match: re.Match[str]) -> str:
        return self._labelled(match[0]) or f"<external>/{os.path.basename(match[0])}"

    def _absolute(self, path: str) -> str:
        absolute = os.path.abspath(os.path.join(self._step.cwd, path))
        if is_within(absolute, self._root) or self._labelled(absolute):
            return absolute
        # The project may have been entered through a link, while its root is resolved.
        resolved = os.path.join(_real_folder(os.path.dirname(absolute)), os.path.basename(absolute))
        return resolved if is_within(resolved, self._root) else absolute

    def _labelled(self, absolute: str) -> str | None:
        if (inside := split_installed(absolute)) and not is_within(self._root, inside[0]):
            return f"<site-packages>/{inside[1]}"
        for folder, label in self._labels.items():
            if is_within(absolute, folder):
                return label + absolute.removeprefix(folder)
        return None
