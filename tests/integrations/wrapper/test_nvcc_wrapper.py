import pytest
from support import NVCC, TWO_ARCHS, figures_in_report, kernel, tool, without_advice

CALLEE = """
    #include "heavy.cuh"
    __constant__ float table[4];
    __device__ __noinline__ void f(float* p, int n) { heavy<40>(p, n); }
    __global__ void TIGHT k(float* p, int n) { __shared__ float s[8]; s[n] = table[n]; __syncthreads(); *p = s[0]; f(p, n); }
"""


def wrapper(project, body):
    path = project.write("bin/nvcc", f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.mark.matrix
def test_figures_equal_plain_nvccs_and_only_our_lines_are_hidden(project):
    project.write("k.cu", CALLEE + "void unused() { int never_used; }")
    said = project.compile("k.cu", "-c", *TWO_ARCHS)
    assert "never_used" in said and said.count("Registers are spilled") == 2
    assert "Used 32 registers" not in said and "bytes stack frame" not in said
    report = project.json("report")
    assert figures_in_report(report) == project.plain_figures("k.cu", *TWO_ARCHS)
    verbose = project.compile("k.cu", "-Xptxas", "-v")
    barriers = 1 if "used 1 barriers" in verbose else None  # early CUDA 12 prints none
    assert [(k["virtual_arch"], k["launch_bounds"], k["barriers"]) for k in report["kernels"]] == [
        ("compute_80", 1024, barriers),
        ("compute_90", 1024, barriers),
    ]
    assert all(k["callees"][0]["spill_store_bytes"] > 0 for k in report["kernels"])
    assert report["objects"][0]["constant_bytes"]["sm_80"] == 16
    assert any("never_used" in line for line in report["objects"][0]["warnings"])
    assert verbose.count("Used 32 registers") == 1


def test_injection_leaves_the_machine_code_alone(project):
    project.write("k.cu", kernel(40))
    project.cudabuild("nvcc", "-arch=sm_80", "-cubin", "k.cu", "-o", "ours.cubin")
    project.run(NVCC, "-arch=sm_80", "-cubin", "k.cu", "-o", "plain.cubin")
    ours, plain = (
        project.run("readelf", "-x", ".text._Z1kPfi", f"{name}.cubin") for name in ("ours", "plain")
    )
    assert ours == plain and len(ours) > 1000


def test_errors_and_status_pass_through(project):
    project.write("k.cu", "__global__ void k() { nonsense; }")
    for flags in (["-arch=sm_80"], ["--no-such-flag"]):
        plain = project.run("sh", "-c", '"$@"; echo $?', "sh", NVCC, *flags, "-c", "k.cu")
        ours = project.run(
            "sh", "-c", '"$@"; echo $?', "sh", "cudabuild", "nvcc", *flags, "-c", "k.cu"
        )
        assert without_advice(ours) == plain


def test_ptxas_notices_reach_the_user(project):
    project.write(
        "k.cu", '__global__ void k() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }'
    )
    assert "Potential Performance Loss" in project.compile(
        "k.cu", "-gencode=arch=compute_90a,code=sm_90a"
    )


def test_policy_refuses_before_anything_compiles(project):
    project.write("k.cu", kernel(4))
    said = project.compile("k.cu", "-G", status=2, NVCC_APPEND_FLAGS="-lineinfo")
    assert "-G (from the command line)" in said and "-lineinfo (from NVCC_APPEND_FLAGS)" in said
    assert not (project.root / "k.cu.o").exists()


def test_flags_that_a_wrapper_script_adds_are_seen(project):
    project.write("k.cu", kernel(40))
    nvcc = wrapper(project, f'exec {NVCC} $EXTRA "$@"')
    assert "debug-with-lineinfo" in project.compile(
        "k.cu", "-lineinfo", status=2, CUDACXX=nvcc, EXTRA="-G"
    )
    assert "spills" in project.compile("k.cu", CUDACXX=nvcc, EXTRA="-Werror all-warnings")


def test_a_wrapper_that_swallows_the_figures_cannot_pass(project):
    project.write("k.cu", kernel(40))
    project.compile(
        CUDACXX=wrapper(project, f'{NVCC} "$@" 2>&1 | grep -v -e info -e bytes; exit 0')
    )
    assert "resource lines were missing" in project.cudabuild("check", "--no-baseline", status=2)


def test_repairs_overrides_and_host_commas(project):
    project.write(
        "k.cu",
        kernel(40, bounds="__launch_bounds__(256)")
        + "int pair[] = {PAIR};\nstatic_assert(sizeof pair == 8);",
    )
    said = project.compile(
        "k.cu",
        "-c",
        "-Xptxas -warn-spills",
        "-maxrregcount=32",
        "-Xcompiler",
        "-Wp,-DPAIR=1+1,-DUNUSED",
        status=2,
    )
    assert "static assertion" in said and "joined-flag" in said
    said = project.compile("k.cu", "-maxrregcount=32", "-Xcompiler=-DPAIR=1,2")
    assert "__launch_bounds__ or __maxnreg__ overrides -maxrregcount=32" in said


@pytest.mark.matrix
def test_several_sources_compiled_and_linked_in_one_call(project):
    project.write("a.h", "")
    project.write("a.cu", '#include "a.h"\n' + kernel(40, "a"))
    project.write("b.cu", kernel(4, "b") + "int main() {}")
    project.cudabuild("nvcc", "-t2", *TWO_ARCHS, "a.cu", "b.cu", "-o", "app")
    project.run("./app")
    rows = [(k["source"], k["name"][0], k["arch"]) for k in project.json("report")["kernels"]]
    assert rows == [(f"{n}.cu", n, arch) for n in "ab" for arch in ("sm_80", "sm_90")]
    project.write("a.h", "// edited")
    assert "a.h changed" in project.cudabuild("check", "--no-baseline", status=2)


def test_queries_pass_through_and_add_no_rows(project):
    project.write("k.cu", kernel(4))
    assert project.cudabuild("nvcc", "--version") == project.run(NVCC, "--version")
    project.cudabuild("nvcc", "-E", "k.cu", "-o", "k.ii")
    assert "no report" in project.cudabuild("report", status=2)


def test_a_cu_file_as_input_uses_its_extensions_flags(project):
    project.write("k.cu", kernel("SIZE"))
    project.package(extension='define-macros = ["SIZE=40"]')
    assert figures_in_report(project.json("report", "k.cu")) == project.plain_figures(
        "k.cu", "-arch=sm_80", "-DSIZE=40"
    )
    assert not (project.root / "build").exists()


@pytest.mark.parametrize("name", ["a$HOME.cu", "a`touch ran`.cu", 'a".cu', "a\n.cu"])
def test_paths_that_nvccs_shell_would_expand_are_refused(project, name):
    project.write(name, kernel(4))
    assert "nvcc cannot take the path" in project.compile(name, status=2)
    assert not (project.root / "ran").exists()


def test_a_ptxas_older_than_its_front_end_is_named(project):
    project.write("k.ptx", ".version 99.0\n.target sm_80\n.address_size 64\n")
    said = project.cudabuild("nvcc", "-arch=sm_80", "-cubin", "k.ptx", status=255)
    version = project.run(NVCC, "--version").partition(", V")[2].split()[0]
    assert f"wrote PTX 99.0, but ptxas {version} reads only" in said


def test_spills_in_ptxass_own_helpers_are_rows_of_their_own(project):
    project.write("k.cu", kernel(40, bounds=""))
    project.edit("heavy.cuh", "a[i] * a[", "a[i] / a[")
    flags = ("-arch=sm_80", "-maxrregcount=24")
    plain = project.run(NVCC, *flags, "-Xptxas=-warn-spills", "-c", "k.cu")
    assert project.compile("k.cu", "-c", *flags) == plain
    report = project.json("report")
    assert figures_in_report(report) == project.plain_figures("k.cu", *flags)
    (helper,) = report["functions"]
    assert f"'{helper['name']}', {helper['spill_store_bytes']} bytes spill stores" in plain
    assert helper["name"].startswith("__cuda_") and helper["arch"] == "sm_80"


def test_debug_directives_that_ptxas_rejects_are_explained(project):
    section = ".section .debug_info {\nfirst:\n.b32 last-first\nlast:\n}"
    project.write("k.ptx", f".version 7.0\n.target sm_80\n.address_size 64\n{section}\n")
    said = project.cudabuild("nvcc", "-arch=sm_80", "-cubin", "k.ptx", status=255)
    assert "debug directives that are too new for ptxas 1" in said


def test_headers_with_accents_are_tracked_under_clang(project):
    project.write("é.h", "")
    project.write("k.cu", '#include "é.h"\n' + kernel(4))
    project.compile("k.cu", "-ccbin", tool("clang++"))
    project.cudabuild("check", "--no-baseline")
    project.write("é.h", "// edited")
    assert "é.h changed" in project.cudabuild("check", "--no-baseline", status=2)


def test_a_generators_line_directive_is_no_missing_header(project):
    project.write("k.cu", '#line 1 "templates/k.cu.in"\n' + kernel(4))
    project.compile()
    assert sorted(project.json("report")["objects"][0]["inputs"]) == ["heavy.cuh", "k.cu"]


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (["-optf", "missing.txt"], {}),
        ([], {"NVCC_APPEND_FLAGS": "-optf missing.txt"}),
        ([], {"CUDABUILD_PROFILE": "fast"}),
        ([], {"CUDABUILD_NVCC": "/no/nvcc"}),
        ([], {"CUDABUILD_LAUNCHER": "no-such-cache"}),
    ],
    ids=str,
)
def test_a_call_that_cannot_start_outdates_its_record(project, flags, variables):
    project.write("k.cu", "__global__ void k() {}")
    project.compile()
    project.compile(
        "k.cu", *flags, status=2, saying=[*flags, *variables.values()][-1].split()[-1], **variables
    )
    assert "the compile was refused" in project.cudabuild("check", "--no-baseline", status=2)
    project.compile()
    project.cudabuild("check", "--no-baseline")


def test_no_spelling_of_a_flag_puts_an_absolute_path_into_the_report(project, tmp_path):
    project.write("k.cu", "__global__ void k() {}")
    outside = tmp_path / "private/folder"
    options = ("-isystem", "-iquote", "-idirafter", "-B", "-I", "-L")
    project.compile("k.cu", "-Ia/b", *(f"-Xcompiler={option}{outside}" for option in options))
    (flags,) = (info["flags"] for info in project.json("report")["objects"])
    assert {"-Ia/b", *(f"-Xcompiler={option}<external>/folder" for option in options)} <= {*flags}


def test_diff_compiles_its_files_for_the_arch_that_is_asked_for(project):
    project.settings('archs = ["80"]')
    project.write("a.cu", kernel(4))
    project.write("b.cu", kernel(40))
    changes = project.json("diff", "a.cu", "b.cu", "--arch", "90")["changes"]
    assert {change["arch"] for change in changes} == {"sm_90"}


def test_a_report_saved_for_one_arch_does_not_speak_for_the_others(project):
    project.write("k.cu", kernel(40))
    project.compile("k.cu", *TWO_ARCHS)
    project.cudabuild("baseline")
    before = (project.root / "cuda-baseline.json").read_text()
    project.cudabuild("report", "--arch", "80", "--format", "json", "-o", "part.json")
    assert "sm_90 was not built" in project.cudabuild("check", "part.json", status=2)
    project.cudabuild("check", "part.json", "--arch", "80")
    project.cudabuild("baseline", "part.json")
    assert (project.root / "cuda-baseline.json").read_text() == before
