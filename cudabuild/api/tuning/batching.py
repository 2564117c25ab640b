"""Several variants in one source, each in a namespace of its own.

Most of a small file's compile time goes into the toolkit's headers, which a batch reads once.
A source is batched only where that cannot change its meaning.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from cudabuild.bindings.declarations import read_declarations

_NAMESPACE = "cudabuild_variant_"
_MARK = re.compile(rf"{_NAMESPACE}(\d+)_")
_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include\b.*\n?", re.MULTILINE)
_DEFINED = re.compile(r"^[ \t]*#[ \t]*(?:define|undef)[ \t]+(\w+)", re.MULTILINE)
# These would clash between variants, or reach outside their namespace.
_NOT_IN_A_NAMESPACE = re.compile(
    r'extern\s*"C"|\bnamespace\s+(?:std|cuda|cub|thrust)\b|__COUNTER__'
)


def namespace_of(number: int) -> str:
    return f"{_NAMESPACE}{number}_"


def numbers_in(text: str) -> set[int]:
    """The variants that a kernel's name or a compiler's message is about."""
    return set(map(int, _MARK.findall(text)))


def without_namespace(name: str) -> str:
    return _MARK.sub("<source>", re.sub(rf"{_MARK.pattern}::|(?<=_ZN)\d+{_MARK.pattern}", "", name))


class Batcher:
    def __init__(self, source: str, macros: Sequence[str], entry: str) -> None:
        end = max((found.end() for found in _INCLUDE.finditer(source)), default=0)
        self._head, self._body = source[:end], source[end:]
        self._macro = re.compile(rf"\b(?:{'|'.join(map(re.escape, macros))})\b")
        self._macros = macros
        # In a namespace, a function would hide others of its name, such as CUDA's max or exp.
        self._hiding = sorted(
            {
                function.name
                for function in read_declarations(self._body).functions
                if not function.scopes and "__global__" not in function.result
            }
            - {entry}
        )

    @property
    def can_batch(self) -> bool:
        conditions = re.findall(r"(?m)^[ \t]*#[ \t]*(if|endif)", self._head)
        return (
            all(re.search(rf"\b{re.escape(macro)}\b", self._body) for macro in self._macros)
            and not self._macro.search(self._head)
            and conditions.count("if") == conditions.count("endif")
            and self._head.count("{") == self._head.count("}")
            and "__global__" in self._body
            and not _NOT_IN_A_NAMESPACE.search(self._body)
            and not read_declarations(self._head).variables
        )

    def is_changed_by(self, headers: Iterable[str]) -> bool:
        """A batch includes its headers before it defines the macros, and shares their variables."""
        return any(self._macro.search(h) or read_declarations(h).variables for h in headers)

    def source_for(self, variants: Mapping[int, Mapping[str, str]]) -> str:
        """From each variant's number to its macros."""
        saved = sorted({*self._macros, *_DEFINED.findall(self._body)})
        hiding, lines = self._hiding, [self._head, "struct cudabuild_unused;"]
        lines += (f"void {name}(cudabuild_unused&, cudabuild_unused&);" for name in hiding)
        for number, macros in variants.items():
            lines += (f'#pragma push_macro("{name}")' for name in saved)
            lines += (f"#undef {name}\n#define {name} {value}" for name, value in macros.items())
            lines += [f"namespace {namespace_of(number)} {{", *(f"using ::{n};" for n in hiding)]
            first_line = self._head.count("\n") + 1
            lines += [f'#line {first_line} "{namespace_of(number)}"', self._body, "}"]
            lines += (f'#pragma pop_macro("{name}")' for name in saved)
        return "\n".join(lines)
