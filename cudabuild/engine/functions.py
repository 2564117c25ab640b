"""Expose plain C++ functions: each source that defines one is compiled through a generated file."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from cudabuild._util import files
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import absolute
from cudabuild.flags.quoting import require_plain_paths
from cudabuild.report.naming import STANDS_IN, real_source
from cudabuild.settings.loading import suggest

_NAME = re.compile(r"(?:[A-Za-z_]\w*::)*[A-Za-z_]\w*", re.ASCII)
_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_PARAMETERS = r"\s*\(((?:[^(){};]|\([^()]*\))*)\)"
_BODY = r"[\w\s:<>,&*-]*\{"
_NESTED = re.compile(r"<[^<>]*>|\([^()]*\)")
_TYPE_WORDS = {"int", "long", "short", "char", "float", "double", "bool", "unsigned", "signed"}


def with_bindings(
    module: str, functions: Sequence[str], sources: Sequence[str], cwd: str, folder: Path
) -> list[str]:
    """`sources`, with a file in `folder` in place of each that defines one of the functions."""
    candidates = [source for source in sources if source.endswith((".cu", ".cpp", ".cc", ".cxx"))]
    codes = {s: _NOT_CODE.sub(" ", Path(cwd, s).read_text(errors="replace")) for s in candidates}
    lines: dict[str, list[str]] = {}
    exposed = [function.rpartition("::")[2] for function in functions]
    for function, name in zip(functions, exposed, strict=True):
        if not _NAME.fullmatch(function) or exposed.count(name) > 1:
            raise CudabuildError(
                f"{function!r} in functions is not a name, or not the only one of its kind",
                "name each plain function once; wrap a template or an overload in one",
            )
        source, names = _definition(name, codes)
        lines.setdefault(source, []).append(
            f"static const auto cudabuild_exposed_{name} = "
            f'cudabuild::detail::expose<&{function}>("{name}", "{",".join(names)}", &{function});'
        )
    last = module.rpartition(".")[2]
    next(iter(lines.values())).append(
        f'extern "C" __attribute__((visibility("default"))) _object* PyInit_{last}() '
        f'{{ return cudabuild::detail::make_module("{last}"); }}'
    )
    return [_wrapper(s, lines[s], cwd, folder) if s in lines else s for s in sources]


def stand_in_for(name: str) -> str:
    """The first line of a generated source."""
    return f"// For {json.dumps(name)}\n"


def _wrapper(source: str, lines: list[str], cwd: str, folder: Path) -> str:
    whole = Path(absolute(source, cwd))
    require_plain_paths([str(whole)], '"\n')
    path = (
        folder
        / files.digest(source)[:8]
        / f"{whole.stem.removesuffix(STANDS_IN)}{STANDS_IN}{whole.suffix}"
    )
    head = [f'#include "{whole}"', "#include <cudabuild/detail/functions.h>"]
    files.write_if_changed(
        path, stand_in_for(real_source(str(whole))) + "\n".join([*head, *lines, ""])
    )
    return os.path.relpath(path, cwd)


def _definition(name: str, codes: dict[str, str]) -> tuple[str, list[str]]:
    """Text only finds the file and the parameters' names. The compiler works out the types."""
    for source, code in codes.items():
        for found in re.finditer(rf"(?<![\w.]){name}{_PARAMETERS}{_BODY}", code):
            before = re.split(r"[;{}]", code[: found.start()])[-1]
            if "__global__" not in before:
                return source, _names(found[1])
            raise CudabuildError(
                f"{name} in functions is a kernel", "name a host function that launches it"
            )
    # A header or a macro may define it.
    if mentioning := [s for s, code in codes.items() if re.search(rf"\b{name}\b", code)]:
        return mentioning[0], []
    if including := [
        s for s, code in codes.items() if re.search(r"#\s*include\s+[^<\s]|#\s*include\s*\n", code)
    ]:
        return including[0], []
    defined = re.findall(rf"(\w+){_PARAMETERS}{_BODY}", "\n".join(codes.values()))
    known = {found for found, _ in defined} - {"if", "for", "while", "switch", "catch"}
    raise CudabuildError(
        f"no C++ or CUDA source defines {name}, which functions names",
        suggest(name, known) if known else "add its file to the sources",
    )


def _names(parameters: str) -> list[str]:
    while (flat := _NESTED.sub(" ", parameters)) != parameters:
        parameters = flat
    names = []
    for parameter in parameters.split(",") if parameters.strip() not in ("", "void") else ():
        words = re.findall(
            r"[\w:]+", re.sub(r"\bconst\b", "", parameter.partition("=")[0]), re.ASCII
        )
        names.append(words[-1] if len(words) > 1 and words[-1] not in _TYPE_WORDS else "")
    return names
