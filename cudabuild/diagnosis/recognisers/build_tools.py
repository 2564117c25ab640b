"""Failures of pip, setuptools, CMake and torch.utils.cpp_extension, before anything compiles."""

import re

from cudabuild._util.errors import Advice
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser, part

# The folders that pip, build and uv make for an isolated build.
_ISOLATED = r"build-env-|[/\\]builds-v\d"
_IN_A_BUILD = rf"{_ISOLATED}|File \".*(?:setup|build_meta)\.py\"|subprocess-exited-with-error"
_PACKAGE_OF = {"Cython": "cython", "skbuild": "scikit-build", "distutils": "setuptools"}
_BUILD_TOOLS = "torch|packaging|wheel|setuptools|numpy|psutil|pybind11|ninja|" + "|".join(
    _PACKAGE_OF
)


def missing_from_the_build(found: re.Match[str], known: Circumstances) -> Advice | None:
    package = _PACKAGE_OF.get(part(found), part(found) or "wheel")
    if re.search(_ISOLATED, found.string):
        return Advice(
            f"the build needs {package}, and runs in an isolated environment that lacks it",
            f"pip install {package}, then install the package with --no-build-isolation",
        )
    if re.search(_IN_A_BUILD, found.string):
        return Advice(
            f"the build needs {package}, and the Python that runs it does not have it",
            f"pip install {package} first, in a command of its own; then install the package "
            "with --no-build-isolation",
        )
    return None


RECOGNISERS = (
    Recogniser(
        "no-pkg-resources",
        "setuptools is too new for the package",
        r"Error: (?:No module named 'pkg_resources'|cannot import name 'packaging' from "
        r"'pkg_resources')",
        cause="the code uses pkg_resources, which newer releases of setuptools have cut down or "
        "removed",
        fix='pip install "setuptools<70"; for a build, also give pip --no-build-isolation',
    ),
    Recogniser(
        "build-isolation",
        "The build cannot import torch",
        rf"Error: No module named '({_BUILD_TOOLS})'|error: invalid command 'bdist_wheel'"
        r"|Error: Unable to pre-compile ops without (torch) installed",
        missing_from_the_build,
    ),
    Recogniser(
        "torch-cuda-mismatch",
        "nvcc does not fit torch",
        r"The detected CUDA version \(([\d.]+)\) mismatches the version.*\n?.*?"
        r"PyTorch \(([\d.]+)\)"
        r"|The detected CUDA version \(%s\) mismatches.*', '([\d.]+)', '([\d.]+)'"
        r"|CUDA version ([\d.]+) does not match the version torch was compiled with ([\d.]*\d), "
        r"unable",
        cause="nvcc is from CUDA {0}, but torch was built for CUDA {1}",
        fix="set CUDA_HOME to a toolkit of CUDA {1}, or install a torch for CUDA {0}",
    ),
    Recogniser(
        "no-toolkit",
        "The build finds no toolkit",
        r"(?:Error|Exception): (?:CUDA_HOME (?:environment variable is not set|does not exist)"
        r"|nvcc not found|name 'bare_metal_version' is not defined|.*CUDA was not found on the sys)"
        r"|Error.*nvcc was not found|\"/bin/nvcc\".*\n.*TypeError: .*'NoneType' and 'str'"
        r"|No such file or directory: '\S*nvcc'|\bnvcc'?(?: failed)?: (?:command not found"
        r"|not found|No such file)",
        cause="the build finds no nvcc: CUDA_HOME is unset or wrong, or only CUDA's runtime is "
        "installed",
        fix="install a CUDA toolkit (in Docker, a devel image), and set CUDA_HOME to the one "
        "folder that holds bin/nvcc. A torch without CUDA ignores CUDA_HOME: replace it",
    ),
    Recogniser(
        "toolkit-too-old",
        "The package needs a newer toolkit",
        r"Error: .* is only supported on CUDA ([\d.]+) and above",
        cause="the package needs CUDA {0} or newer, and the nvcc that it found is older",
        fix="set CUDA_HOME and PATH to a newer toolkit. `nvcc --version` shows the version that "
        "counts; nvidia-smi and torch show others",
    ),
    Recogniser(
        "torch-unknown-arch",
        "torch does not know an arch",
        r"Error: Unknown CUDA arch \((?P<arch>[^)]*)\) or GPU not supported",
        cause="the installed torch does not know the arch '{arch}'",
        fix="if the GPU is newer than torch, upgrade torch, or name an older arch with PTX. Write "
        'the list as in TORCH_CUDA_ARCH_LIST="8.0;8.6+PTX"',
    ),
    Recogniser(
        "torch-no-archs",
        "torch sees no GPU to build for",
        r"arch_list\[-1\] \+= .\+PTX.*\n(?:.*\n){0,4}?.*IndexError"
        r"|arch_list\[-1\] \+= .\+PTX.*IndexError",
        cause="torch builds for the GPUs that it sees, and it sees none, as in a docker build",
        fix='name the archs, as in TORCH_CUDA_ARCH_LIST="8.0;9.0". If there is a GPU, see why '
        "torch.cuda.is_available() is false",
    ),
    Recogniser(
        "no-ninja",
        "There is no ninja",
        r"Error: Ninja is required to load|No such file or directory: 'ninja'",
        cause="the build runs ninja, which is not on PATH",
        fix="pip install ninja, and activate the environment, so that its programs are on PATH",
    ),
    Recogniser(
        "cu-under-setuptools",
        "setuptools gets a `.cu` file",
        r"error: unknown file type '\.cu'",
        cause="plain setuptools cannot compile .cu files, and no CUDA build command took over",
        fix="give setup() a build_ext that knows CUDA, such as cudabuild.BuildExt. In a package "
        "that has one, see that it finds nvcc",
    ),
    Recogniser(
        "cross-device-link",
        "A build script moves a file between file systems",
        r"Invalid cross-device link: '\S+\.whl'",
        cause="the build script renames a wheel from TMPDIR into pip's cache, on another file "
        "system",
        fix="give pip --no-cache-dir, or set TMPDIR to a folder on the cache's file system",
    ),
    Recogniser(
        "cmake-no-toolset",
        "Visual Studio lacks CUDA's integration",
        r"No CUDA toolset found",
        cause="CUDA's integration is not installed in this Visual Studio",
        fix="run the toolkit's installer again with Visual Studio Integration, or use -G Ninja",
    ),
    Recogniser(
        "cmake-no-nvcc",
        "CMake finds no working nvcc",
        r"No CMAKE_CUDA_COMPILER could be found|Failed to detect a default CUDA architecture"
        r"|Failed to find nvcc|Error.*\n.*(?:Could not find `?nvcc|Specify CUDA_TOOLKIT_ROOT_DIR)"
        r"|CMAKE_CUDA_ARCHITECTURES must be non-empty|The CMAKE_CUDA_COMPILER:$",
        cause="CMake found no nvcc, or could not compile with the one that it found",
        fix="set CUDACXX to nvcc's full path, and configure in an empty folder. `cudabuild doctor` "
        "on that machine shows whether nvcc accepts the host compiler",
    ),
)
