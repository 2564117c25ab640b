"""Sweeps with no GPU: host functions run, and kernels are only compiled."""

import numpy as np
import pytest
from support import REPOSITORY

import cudabuild
from cudabuild.api.tuning.compiling import Batcher

SOURCE = """#include <cudabuild/array.h>
#include <stdexcept>
#include <unistd.h>
#include "heavy.cuh"
#ifndef PAUSE
#define PAUSE (SIZE * 500)
#endif
static_assert(SIZE != 7, "seven is unlucky");
struct Wide { __device__ Wide(float) {} };
__device__ inline float fmaxf(Wide, Wide) { return 0; }
__global__ void __launch_bounds__(256, BLOCKS) k(float* p, int n) { heavy<SIZE>(p, n); p[0] = fmaxf(p[1], p[2]); }
void step(cudabuild::strided_host_array<int, 1> x) {
  if (SIZE == 5) throw std::runtime_error("cannot launch");
  usleep(PAUSE);
  if (SIZE != 6) x[1] += 1;
}
"""


def figures(variant):
    return [(k.registers, k.stack_bytes, k.spill_store_bytes) for k in variant.kernels]


def plain(project, **macros):
    flags = (f"-D{name}={value}" for name, value in macros.items())
    rows = project.plain_figures("k.cu", "-arch=sm_80", f"-I{REPOSITORY}/csrc", *flags)
    return [row[2:5] for row in rows]


def test_each_variant_is_a_row_with_its_own_figures_time_or_error(project, monkeypatch):
    # As in a notebook that starts in the home folder.
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.root / ".cache"))
    path, memory = project.write("k.cu", SOURCE), np.arange(4, dtype="i4")
    x, seen = memory[::-2], []

    def check():
        seen.append(int(x[1]))
        return x[1] == 2

    parameters = {"SIZE": [40, 4, 5, 6, 7], "BLOCKS": [8]}
    tuned = cudabuild.tune(path, "step", parameters, args=(x,), check=check, archs=["80"])
    slow, fast, throws, wrong, broken = tuned.variants
    assert tuned.best is fast and fast.config == {"SIZE": 4, "BLOCKS": 8}
    # usleep never returns early. The macro that the source defines is each variant's own.
    assert slow.seconds >= 0.02 and fast.seconds >= 0.002 and fast.spread >= 0
    assert (throws.error, wrong.error) == ("cannot launch", "it fails the check")
    assert "<step>(8)" in broken.error and "seven is unlucky" in broken.error
    assert (memory.tolist(), seen) == ([0, 1, 2, 3], [1, 2, 2, 2, 2, 2, 2, 1])
    for variant in (slow, fast):
        assert figures(variant) == plain(project, **variant.config)
    assert slow.kernels[0].name == "k(float*, int)" and slow.kernels[0].spill_store_bytes > 0
    # They were built together, and the batch has not changed their code.
    assert fast.function.__module__ == slow.function.__module__ and fast.function.__name__ != "step"
    alone = cudabuild.inspect_source(
        SOURCE, ["80"], ["-DSIZE=4", "-DBLOCKS=8", "-I.", f"-I{REPOSITORY}/csrc"]
    )
    assert alone.kernels[0].code_hash == fast.kernels[0].code_hash
    lines = str(tuned).splitlines()
    assert lines[0].split()[:4] == ["SIZE", "BLOCKS", "time", "spread"]
    assert lines[1].split()[0] == "4" and "seven is unlucky" in lines[5]
    assert "&lt;step&gt;" in tuned._repr_html_()
    assert not (project.root / "build").exists()


def test_a_variant_that_is_right_only_at_first_cannot_win(project):
    source = """#include <cudabuild/array.h>
        void f(cudabuild::host_array<float> y) { static int runs; if (++runs <= RIGHT) y[0] = 2; }"""
    y = np.zeros(1, "f")
    tuned = cudabuild.tune(
        source, "f", {"RIGHT": [1, 2, 10**9]}, args=(y,), check=lambda: y[0] == 2, archs=["80"]
    )
    assert [variant.error for variant in tuned.variants] == [
        "it fails the check on its second run",
        "it fails the check on its last timed run",
        None,
    ]


def test_switches_and_options_are_swept_and_a_bad_one_is_named(project):
    path = project.write(
        "k.cu", "__global__ void k(float* p) { *p = powf(*p, p[1]); }\nvoid f() {}"
    )
    parameters = {"-use_fast_math": [False, True], "-fmad": [True], "-prec-div": [True, "maybe"]}
    tuned = cudabuild.tune(path, "f", parameters, archs=["80"])
    exact, _, fast, _ = tuned.variants
    assert exact.kernels[0].code_bytes > 2 * fast.kernels[0].code_bytes
    assert figures(fast) == [
        r[2:5] for r in project.plain_figures("k.cu", "-arch=sm_80", "-use_fast_math")
    ]
    assert "nvcc fatal" in str(tuned).splitlines()[3]


@pytest.mark.slow
def test_a_host_array_of_4_gib_is_restored(project):
    x = np.zeros(2**30, "f")
    source = "#include <cudabuild/array.h>\nvoid f(cudabuild::host_array<float> x) { x[x.size() - 1] += BY; }"
    tuned = cudabuild.tune(source, "f", {"BY": [1]}, args=(x,), archs=["80"])
    assert tuned.best and x[-1] == 0


def test_a_macro_that_a_header_reads_reaches_it(project):
    project.write(
        "size.cuh",
        "#ifdef BIG\n#if BIG\n#define SIZE 40\n#endif\n#endif\n#ifndef SIZE\n#define SIZE 4\n#endif",
    )
    source = '#include "size.cuh"\n#include "heavy.cuh"\n__global__ void TIGHT k(float* p) { heavy<SIZE>(p, 3); }\nint big() { return BIG; }'
    path = project.write("k.cu", source)
    tuned = cudabuild.tune(path, "big", {"BIG": [False, True]}, archs=["80"])
    assert [variant.function() for variant in tuned.variants] == [0, 1]
    assert [figures(v) for v in tuned.variants] == [plain(project, BIG=n) for n in (0, 1)]
    assert tuned.best is None


HEAD = '#include <cmath>\n#include "own.h"\n__global__ void k(float* p) { *p = 1; }\n'


@pytest.mark.parametrize(
    ("header", "body", "values"),
    [
        ("", "int sqrt(int) { return 0; }\ndouble f() { return sqrt(0.25) * T; }", [0.5, 1]),
        ("inline int first(int n) { static int kept = n; return kept; }", "int f() { return first(T); }", [1, 2]),
    ],
)  # fmt: skip
def test_a_variant_means_what_it_means_alone(project, header, body, values):
    project.write("own.h", header)
    tuned = cudabuild.tune(project.write("k.cu", HEAD + body), "f", {"T": [1, 2]}, archs=["80"])
    assert [variant.function() for variant in tuned.variants] == values


@pytest.mark.parametrize(
    ("text", "has_state"),
    [
        ("int calls;", True),
        ("namespace a { __device__ float table[4] = {}; }", True),
        ("struct S { static inline int n = 0; };", True),
        ("const char* name = 0;", True),
        ("inline int f() { static Pool pool(3); }", True),
        ("constexpr int n = 1; const int m = 2; struct S; enum E { a }; using T = int;", False),
        ("struct S { int n; static int f(); }; inline int g() { static const int n = 1; }", False),
    ],
)
def test_variants_share_no_variable(text, has_state):
    assert Batcher("", ["TILE"], "f").is_changed_by([text]) == has_state


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("#ifdef T\n#endif\nint f() { return 1; }", "never reads the value of T"),
        ("#define T 3\nint f() { return T; }", "defines T itself"),
    ],
)
def test_a_sweep_that_changes_nothing_is_refused(project, source, message):
    with pytest.raises(cudabuild.CudabuildError, match=message):
        cudabuild.tune(source, "f", {"T": [0, 1]}, archs=["80"])


@pytest.mark.parametrize(
    ("function", "parameters", "keywords", "message"),
    [
        ("step", {}, {}, "no parameter"),
        ("step", {"SIZE": 4}, {}, "has the values 4"),
        ("step", {"SIZE": "48"}, {}, "has the values '48'"),
        ("step", {"A B": [1]}, {}, "the parameter 'A B'"),
        ("step", {"SIZE": ["1\n#error"]}, {}, "cannot be the value"),
        ("step", {"SIZE": [4]}, {"args": np.ones(2)}, "give a tuple"),
        ("step", {"SIZE": [4]}, {"check": bool}, "give args too"),
        (["step", "other"], {"SIZE": [4]}, {}, "takes one function"),
    ],
)
def test_bad_arguments(project, function, parameters, keywords, message):
    with pytest.raises(cudabuild.CudabuildError, match=message):
        cudabuild.tune(SOURCE, function, parameters, **keywords)
