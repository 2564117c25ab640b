"""What CMake lets a project say must not cost a flag, an arch or a measurement."""

import pytest
from support import CUDA12_BIN, NVCC, kernel, tool
from support.cmake import HEAD, MAKE_IN_THE_MATRIX, build, configure, one_line

MODULE = "cudabuild_add_module(m k.cu)\n"


def lists(project, script):
    project.write("CMakeLists.txt", f"{HEAD}cudabuild_enable_cuda()\n{script}")


def archs(project):
    return sorted((k["target"], k["arch"]) for k in project.report()["kernels"])


@pytest.mark.parametrize("generator", MAKE_IN_THE_MATRIX)
def test_device_code_of_an_uninstrumented_library_is_judged(project, generator):
    project.settings('archs = ["80"]')
    for name in ("k", "a", "b"):
        project.write(f"{name}.cu", f"__global__ void {name}() {{}}")
    project.write("host.cpp", "")
    script = """set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_library(a OBJECT a.cu)
add_subdirectory(sub)
add_library(host host.cpp)
cudabuild_add_module(m k.cu $<TARGET_OBJECTS:a>)
target_link_libraries(m PRIVATE b host)
"""
    project.write("sub/CMakeLists.txt", "add_library(b STATIC ../b.cu)")
    lists(project, script)
    configure(project, generator=generator)
    build(project)
    assert sorted(row["name"] for row in project.report()["kernels"]) == ["a()", "b()", "k()"]
    project.cudabuild("check", "--no-baseline", saying="passed: 3 rows")
    lists(project, script + "cudabuild_instrument(a b)")
    build(project)
    project.cudabuild("check", "--no-baseline")
    assert [target for target, _ in archs(project)] == ["a", "b", "m"]


def test_the_variable_beats_archs_that_the_project_sets_late(project):
    project.write("k.cu", kernel(4))
    own = "add_library(own k.cu)\ncudabuild_instrument(own)"
    lists(project, f"set(CMAKE_CUDA_ARCHITECTURES 80-real)\n{MODULE}{own}")
    said = configure(project, CUDABUILD_ARCHS=90)
    assert "CUDABUILD_ARCHS replaces the archs 80-real of m" in said
    build(project)
    assert archs(project) == [("m", "sm_90"), ("own", "sm_90")]
    build(project, CUDABUILD_ARCHS="")
    assert archs(project) == [("m", "sm_90"), ("own", "sm_90")]


def test_archs_turned_off_leave_the_targets_own_flags(project):
    project.write("k.cu", kernel(4))
    lists(project, MODULE + "target_compile_options(m PRIVATE -gencode=arch=compute_86,code=sm_86)")
    configure(project, "-DCMAKE_CUDA_ARCHITECTURES=OFF")
    build(project)
    assert archs(project) == [("m", "sm_86")]


def test_an_arch_variable_outlives_a_regeneration(project):
    project.write("k.cu", kernel(4))
    lists(project, MODULE)
    configure(project, TORCH_CUDA_ARCH_LIST="8.6")
    lists(project, MODULE + "# edited")
    assert "Re-running CMake" in build(project)
    assert archs(project) == [("m", "sm_86")]


@pytest.mark.matrix
def test_the_standard_the_runtime_and_a_launcher_in_cxx(project):
    project.settings('archs = ["80"]\ncxx-flags = ["-std=c++20"]\nnvcc-flags = ["-cudart=shared"]')
    check = "static_assert(__cplusplus == 202002L);\n"
    project.write("v.cpp", check)
    project.write(
        "k.cu", check + 'extern "C" int value() { int v; cudaRuntimeGetVersion(&v); return v; }'
    )
    lists(project, "cudabuild_add_module(m k.cu v.cpp)\ninstall(TARGETS m DESTINATION .)")
    assert "with /usr/bin/g++" in one_line(configure(project, CXX=f"{tool('ccache')} /usr/bin/g++"))
    project.run("ccache", "--zero-stats")
    build(project)
    assert "cache_miss\t1\n" in project.run("ccache", "--print-stats")
    assert "libcudart.so" in project.run("readelf", "-d", project.module("out/m*.so"))


def test_an_installed_module_finds_a_system_toolkits_runtime(project):
    project.env["CUDACXX"] = tool("nvcc", CUDA12_BIN)
    project.settings('archs = ["80"]')
    project.write("k.cu", 'extern "C" int value() { int v; cudaRuntimeGetVersion(&v); return v; }')
    script = """find_package(CUDAToolkit REQUIRED)
set_target_properties(m PROPERTIES CUDA_RUNTIME_LIBRARY None)
target_link_libraries(m PRIVATE CUDA::cudart)
install(TARGETS m DESTINATION .)"""
    lists(project, MODULE + script)
    configure(project)
    build(project)
    project.run("cmake", "--install", "out", "--prefix", "installed")
    assert project.call(module=project.module("installed/m*.so")) == 12090


@pytest.mark.matrix
def test_response_files_keep_lto_defines_and_reuse(project):
    project.settings('archs = ["80"]')
    project.write("k.cu", kernel(40) + 'extern "C" int value() { return sizeof(TEXT); }')
    script = """cudabuild_add_module(m LTO k.cu)
target_compile_definitions(m PRIVATE [[TEXT="a b"]])"""
    lists(project, script)
    configure(project, "-DCMAKE_NINJA_FORCE_RESPONSE_FILE=ON")
    build(project)
    assert project.call(module=project.module("out/m*.so")) == len("a b") + 1
    assert "lto_80" in " ".join(project.report()["objects"][0]["flags"])
    assert "Building CUDA" not in build(project)
    project.cudabuild("check", "--no-baseline")


@pytest.mark.parametrize("generator", MAKE_IN_THE_MATRIX)
def test_one_target_of_several_is_reported_and_the_rest_is_named(project, generator):
    project.settings('archs = ["80"]')
    project.write("k.cu", kernel(4))
    project.write("other.cu", kernel(40, "other"))
    lists(project, MODULE + "cudabuild_add_module(n other.cu)")
    configure(project, generator=generator)
    build(project, "m")
    assert archs(project) == [("m", "sm_80")]
    said = project.cudabuild("check", "--no-baseline", status=2, saying="its target n is not built")
    assert "build failed" not in said
    project.cudabuild("check", "--no-baseline", "--source", "k.cu")
    build(project, "n")
    project.cudabuild("check", "--no-baseline", saying="passed: 2 rows")


def test_what_the_tree_installs_is_judged(project):
    project.settings('archs = ["80"]')
    for name in ("k", "after", "vendored"):
        project.write(f"{name}.cu", f"__global__ void {name}() {{}}")
    project.write("vendor/notes.txt", "")
    project.run(NVCC, "-arch=sm_80", "-cubin", "vendored.cu", "-o", "vendor/v.cubin")
    script = """add_library(k k.cu)
cudabuild_instrument(k)
add_custom_command(TARGET k POST_BUILD COMMAND ${CMAKE_CUDA_COMPILER} -arch=sm_80 -fatbin ${CMAKE_SOURCE_DIR}/after.cu)
install(FILES ${CMAKE_BINARY_DIR}/after.fatbin DESTINATION lib)
install(DIRECTORY vendor DESTINATION lib)
"""
    lists(project, script)
    configure(project)
    build(project, "cuda-measure")
    project.cudabuild("check", "--no-baseline", status=2, saying="only a whole build makes it")
    build(project)
    assert sorted(k["name"] for k in project.report()["kernels"]) == [
        "after()",
        "k()",
        "vendored()",
    ]
    project.cudabuild("check", "--no-baseline")
    project.edit("after.cu", "{}", "{ }")
    project.cudabuild("check", "--no-baseline", status=2, saying="after.cu changed")
