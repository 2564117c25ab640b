"""Which declaration a name in `functions` means."""

import pytest

from cudabuild import CudabuildError
from cudabuild.bindings.exposed import Sources

OTHER = "int sub(int x, int y) { return x - y; }"
WANTED = "int sub(int y, int x) { return x - y; }"


def exposed(tmp_path, function, **texts):
    for name, text in texts.items():
        (tmp_path / name.replace("_", ".")).write_text(text)
    sources = [name.replace("_", ".") for name in texts if not name.endswith("_h")]
    (found,) = Sources(sources, str(tmp_path)).find([function])
    return found


@pytest.mark.parametrize(
    ("function", "text", "names"),
    [
        ("b::sub", f"namespace a {{ {OTHER} }} namespace b {{ {WANTED} }}", "y x"),
        ("sub", f"namespace a {{ {OTHER} }} {WANTED}", "y x"),
        ("b::sub", f"{OTHER} namespace a {{ namespace b {{ {OTHER} }} }} namespace b {{ {WANTED} }}", "y x"),
        ("a::b::sub", f"namespace b {{ {OTHER} }} namespace a::b {{ {WANTED} }}", "y x"),
        ("sub", f"struct S : B<1> {{ {OTHER} }}; namespace {{ {WANTED} }}", "y x"),
        ("S::sub", f"{OTHER} class S {{ public: static {WANTED} }};", "y x"),
        ("b::sub", f"{OTHER} namespace b {{ inline namespace v1 {{ {WANTED} }} }}", "y x"),
        ("b::sub", f"{OTHER} namespace b {{ int sub(int, int); }} int b::sub(int y, int x) {{}}", "y x"),
        ("sub", f"namespace a {{ {OTHER} }} namespace b {{ {WANTED} }} using namespace b;", "y x"),
        ("b::sub", f"{OTHER} namespace OUR_NAMESPACE {{ {WANTED} }}", "y x"),
        ("sub", f'int sub(int x, int y); extern "C" {{ {WANTED} }}', "y x"),
        ("sub", f"#if 0\n{OTHER}\n#else\n{WANTED}\n#endif", "y x"),
        ("sub", f'auto s = R"x(")" {OTHER} {{)x"; char c = \'{{\'; int n = 1\'000; // {OTHER}\n{WANTED}', "y x"),
        ("sub", f"void f() {{\n#if A\nif (1) {{\n#else\nif (2) {{\n#endif\n}} }} MACRO(1) {WANTED}", "y x"),
        ("sub", "[[nodiscard]] auto sub(const std::optional<array<int, 2>>& y, bool x = 1 < 2, int = f(1, 2)) noexcept -> int {}", "y x "),
        # Text cannot tell these, so the arguments go by position only.
        ("sub", f"#ifdef A\n{OTHER}\n#else\n{WANTED}\n#endif", ""),
        ("sub", "#ifdef A\nint sub(int y, int x)\n#else\nint sub(int x, int y)\n#endif\n{}", ""),
        ("b::sub", f'#include "elsewhere/b.h"\n{OTHER}', ""),
    ],
)  # fmt: skip
def test_the_names_are_those_of_the_function_that_is_called(tmp_path, function, text, names):
    assert " ".join(exposed(tmp_path, function, k_cu=text).parameter_names) == names


def test_the_source_is_the_one_that_can_compile_it(tmp_path):
    files = {
        "a_cu": f"namespace a {{ {OTHER} }}",
        "b_cpp": '#include "b.h"',
        "b_h": f"namespace b {{ {WANTED} }}",
        "c_cu": "#define MAKE(T) void fill_##T(T) {}\nMAKE(int)",
        "d_cu": "#define MAKE(T) void fill_##T(T) {}\nMAKE(float)",
    }
    found = exposed(tmp_path, "b::sub", **files)
    assert (found.source, found.parameter_names) == ("b.cpp", ["y", "x"])
    assert exposed(tmp_path, "fill_float", **files).source == "d.cu"
    with pytest.raises(CudabuildError, match=r"(?s)found no definition of sum.*a::sub"):
        exposed(tmp_path, "a::sum", a_cu=files["a_cu"])
