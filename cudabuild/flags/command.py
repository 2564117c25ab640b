"""nvcc's command line as flags, each with its origin, through every route that nvcc reads."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from cudabuild._util.argv import HEADER_SEARCH_OPTIONS, files_named_by, values_of
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import absolute
from cudabuild.flags import options
from cudabuild.flags.quoting import keep_host_commas, split_list, split_options_file
from cudabuild.settings.config import Arg, args_from
from cudabuild.settings.loading import shell_args

MAX_OPTIONS_FILE_DEPTH = 15
MAX_OPTIONS_FILES = 1000
MAX_OPTIONS_FILE_BYTES = 1 << 24

_TABLES = {
    "nvcc": options.NVCC,
    "ptxas": options.PTXAS,
    "nvlink": options.NVLINK,
    "cicc": options.CICC,
    "host": {},
}
FORWARDED = {"-Xptxas": "ptxas", "-Xnvlink": "nvlink", "-Xcicc": "cicc", "-Xcompiler": "host"}
_NAME_NO_INPUT = (
    *options.BOOKKEEPING,
    *options.OUTPUTS,
    *FORWARDED,
    "-include",
    "-ccbin",
    "-arbin",
)


class Flag(Struct, frozen=True):
    tool: str  # nvcc, ptxas, nvlink, cicc or host
    name: str  # the option's short spelling; "" for an input file
    value: str | None
    words: tuple[str, ...]  # as written
    origin: str

    @property
    def spelling(self) -> str:
        forwarder = next((f"{o} " for o, tool in FORWARDED.items() if tool == self.tool), "")
        return forwarder + " ".join(self.words)

    def __str__(self) -> str:
        return f"{self.spelling} (from {self.origin})"


class Command(Struct, frozen=True):
    written: list[Flag]  # the arguments themselves, repaired
    effective: list[Flag]  # with variables, options files and -X lists opened, in nvcc's order
    repairs: list[str]
    options_files: list[str]  # as absolute paths

    @property
    def argv(self) -> list[str]:
        return [word for flag in self.written for word in flag.words]

    def find(self, *names: str, tool: str = "nvcc") -> list[Flag]:
        return [f for f in self.effective if f.name in names and f.tool == tool]

    def last(self, name: str, tool: str = "nvcc") -> str | None:
        found = self.find(name, tool=tool)
        return found[-1].value if found else None

    def paths(self, *names: str) -> list[str]:
        return [p.strip('"') for f in self.find(*names) for p in split_list(f.value or "")]

    def without(self, *names: str) -> list[Arg]:
        return [Arg(w, f.origin) for f in self.written if f.name not in names for w in f.words]

    @property
    def inputs(self) -> list[str]:
        return [flag.words[0] for flag in self.find("")]

    @property
    def named_host_compiler(self) -> str | None:
        return self.last("-ccbin") or os.environ.get("NVCC_CCBIN") or None

    @property
    def host_compiler(self) -> str:
        """The one that nvcc will run."""
        return self.named_host_compiler or "gcc"

    @property
    def host_words(self) -> list[str]:
        return [word for flag in self.effective if flag.tool == "host" for word in flag.words]

    @property
    def header_dirs(self) -> list[str]:
        return [*self.paths("-I", "-isystem"), *values_of(self.host_words, *HEADER_SEARCH_OPTIONS)]

    def unlisted_inputs(self, cwd: str | Path) -> list[str]:
        """The files that flags name and no header list shows, such as --apply-controls FILE."""
        flags = (f for f in self.effective if f.tool != "nvcc" or f.name not in _NAME_NO_INPUT)
        words = (word for flag in flags if flag.name[:2] != "-D" for word in flag.words)
        named = (absolute(path, ".") for path in files_named_by(words, str(cwd)))
        return list(dict.fromkeys([*self.options_files, *named]))


def parse_command(
    args: Sequence[Arg], cwd: str | Path = ".", environ: Mapping[str, str] = os.environ
) -> Command:
    repairs: list[str] = []
    written = [keep_whole(flag) for flag in parse_flags(args, "nvcc", repairs)]
    before, after = (
        parse_flags(args_from(name, *split_options_file(environ.get(name, ""), name)))
        for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
    )
    for_ptxas = parse_flags(shell_args(environ.get("PTXAS_FLAGS", ""), "PTXAS_FLAGS"), "ptxas")
    opener = _Opener(cwd)
    effective = list(opener.open([*before, *written, *after, *for_ptxas], ()))
    return Command(written, effective, repairs, opener.paths)


def parse_flags(
    args: Sequence[Arg], tool: str = "nvcc", repairs: list[str] | None = None
) -> list[Flag]:
    """Given `repairs`, also split arguments that were joined by mistake, and list them there."""
    flags = []
    pending = list(reversed(args))
    while pending:
        arg = pending.pop()
        if repairs is not None and (parts := _unjoin(arg.text)):
            repairs.append(f"{arg.text!r} (from {arg.origin}) was split into {parts}")
            pending += reversed(args_from(arg.origin, *parts[1:]))
            arg = Arg(parts[0], arg.origin)
        name, value, needs_value = _recognise(arg.text, tool)
        words: tuple[str, ...] = (arg.text,)
        if needs_value and pending:
            value = pending.pop().text
            words = (arg.text, value)
        flags.append(Flag(tool, name, value, words, arg.origin))
    return flags


def keep_whole(flag: Flag) -> Flag:
    """Stop nvcc from cutting a host flag such as -Wl,-z,now at its commas."""
    if flag.name != "-Xcompiler" or not flag.value:
        return flag
    value = keep_host_commas(flag.value)
    if value == flag.value:
        return flag
    return Flag(flag.tool, flag.name, value, (f"-Xcompiler={value}",), flag.origin)


def _recognise(word: str, tool: str) -> tuple[str, str | None, bool]:
    """The option's name, the value inside this word, and whether the next word is its value."""
    if not word.startswith("-") or word == "-":
        return "", word, False
    table = _TABLES[tool]
    head, equals, value = word.partition("=")
    if option := table.get(head):
        return option.name, value if equals else None, option.takes_value and not equals
    if word[:2] in options.ATTACHED and word[:2] in table:
        numeric = word[:2] in ("-t", "-m")
        if not numeric or word[2:].isdigit():
            return word[:2], word[2:], False
    return head, value if equals else None, False


def _unjoin(word: str) -> list[str] | None:
    if not word.lstrip().startswith("-") or not re.search(r"\s", word):
        return None
    first, *rest = word.split(None, 1)
    name, value, needs_value = _recognise(first, "nvcc")
    if name in options.FREE_TEXT and value is not None:
        return None
    if needs_value and rest and name in options.FREE_TEXT and not re.search(r"\s-|[\"']", word):
        return [first, rest[0].strip()]  # a path with spaces
    if name not in options.NVCC and not (rest and rest[0].startswith("-")):
        return None
    try:
        return shlex.split(word)
    except ValueError:
        return None


class _Opener:
    """Replaces options files by their content, and follows each -X list with its members."""

    def __init__(self, cwd: str | Path) -> None:
        self.cwd = cwd
        self.paths: list[str] = []

    def open(self, flags: list[Flag], parents: tuple[str, ...]) -> Iterator[Flag]:
        for flag in flags:
            if flag.name == "-optf" and flag.tool != "host":
                for name in split_list(flag.value or ""):
                    yield from self._file(name.strip('"'), flag, parents)
                continue
            yield flag
            if flag.tool == "nvcc" and flag.name in FORWARDED:
                # nvcc joins the members with spaces, and hands them to a shell.
                text = " ".join(split_list(flag.value or ""))
                inner = parse_flags(shell_args(text, flag.origin), FORWARDED[flag.name])
                yield from self.open(inner, parents)

    def _file(self, name: str, flag: Flag, parents: tuple[str, ...]) -> Iterator[Flag]:
        path = absolute(name, self.cwd)
        identity = os.path.realpath(path)
        if identity in parents:
            chain = " -> ".join(map(os.path.basename, (*parents, identity)))
            raise CudabuildError(f"options files include each other: {chain}", "break the loop")
        self.paths.append(path)
        if len(parents) >= MAX_OPTIONS_FILE_DEPTH or len(self.paths) > MAX_OPTIONS_FILES:
            raise CudabuildError(
                f"options files nest deeper than {MAX_OPTIONS_FILE_DEPTH} or number more than "
                f"{MAX_OPTIONS_FILES}, at {name}",
                "merge them",
            )
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_OPTIONS_FILE_BYTES:
            raise CudabuildError(
                f"the options file {name} (from {flag.origin}) is missing or over 16 MiB",
                f"correct its name, which is relative to {os.path.abspath(self.cwd)}",
            )
        text = Path(path).read_text("utf-8-sig", errors="surrogateescape")
        origin = f"the options file {name}, named by {flag.origin}"
        inner = parse_flags(args_from(origin, *split_options_file(text, origin)), flag.tool)
        yield from self.open(inner, (*parents, identity))
