"""Projects that several kinds of test start from."""

SOURCE = """
    #include "heavy.cuh"
    #include <pybind11/version_for_the_test.h>
    #include "host.h"
    #if __CUDA_ARCH__ >= 900
    #include "hopper.h"
    #else
    #define SIZE 4
    #endif
    __global__ void k(float* p, int n) { heavy<SIZE>(p, n); }
    __device__ int marker[] = {0x4b52414d, SIZE};
    extern "C" int value() { return 1 + HEADER + DEFINE + VARIABLE + OPTIONS + PYBIND; }
"""


def lay_out(project):
    project.write("k.cu", SOURCE)
    project.write("extra.cu", "__global__ void extra() {}")
    project.write(
        "include/host.h", "#define HEADER 10\n#ifndef VARIABLE\n#define VARIABLE 0\n#endif"
    )
    project.write("hopper.h", "#define SIZE 8")
    project.write("flags.txt", "-DOPTIONS=1000")
    project.write("ptxas.txt", "-maxrregcount=128")
    flags = 'nvcc-flags = ["-optf", "flags.txt", "-Xptxas", "-optf=ptxas.txt"]'
    project.package(
        settings='archs = ["90"]',
        extension=f'include-dirs = ["include"]\ndefine-macros = ["DEFINE=100"]\n{flags}',
    )


def fake_pybind11(folder, version):
    """A pybind11 in a new site-packages, as each isolated build has."""
    package = folder / "site-packages/pybind11"
    (package / "include/pybind11").mkdir(parents=True)
    (package / "__init__.py").write_text("def get_include(): return __path__[0] + '/include'")
    (package / "include/pybind11/version_for_the_test.h").write_text(f"#define PYBIND {version}")
    return str(package.parent)


def behaviour(project):
    """The host's answer, the device data of each arch, and the kernel rows."""
    device = [part[0] for part in project.module().read_bytes().split(b"MARK")[1:]]
    return project.call(), device, project.report()["kernels"]


def setup_py(project, extension, more="", head=""):
    project.write(
        "setup.py",
        f"import setuptools\nfrom cudabuild import CudaExtension\n{head}\n"
        f"setuptools.setup(name='m', version='1', py_modules=[], ext_modules={extension}, {more})",
    )
