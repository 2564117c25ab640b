"""What a front end asks the engine to build."""

from typing import NamedTuple

from msgspec import Struct

from cudabuild._util.argv import linker_words, values_of
from cudabuild.settings.model import Extension
from cudabuild.toolchain.arch_choice import LocalGpus

C_SUFFIXES = (".c", ".m")
CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".c++", ".C")
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".tpp")
KNOWN_SUFFIXES = (".cu", *C_SUFFIXES, *CXX_SUFFIXES, *HEADER_SUFFIXES)


class HostTools(NamedTuple):
    """Each is a command: any launcher, the program, then the flags that it always gets."""

    c: list[str]
    cxx: list[str]
    linker: list[str]


class Target(Struct, frozen=True, kw_only=True):
    """One extension module. Relative paths start at the build's folder."""

    extension: Extension
    module: str  # the file to write
    tools: HostTools
    host_only_flags: list[str] = []  # not for the host side of .cu files
    needs_cuda: bool = True  # if not, neither nvcc nor the runtime, unless a source is CUDA
    cuda_host_compiler: str | None = None  # in place of the C++ compiler
    compiles_c_as_cxx: bool = False  # as torch's build does
    has_system_headers: bool = False  # those of torch and Python, which then give no warnings
    local_gpus: LocalGpus | None = None  # for the archs, where nothing names any
    device_link_flags: list[str] | None = None  # any list asks for a device link
    objects: list[str] = []  # prebuilt, or archives
    shared_library_dirs: list[str] = []  # of the whole build, so maybe another toolkit's
    last_library_dirs: list[str] = []  # never asked for CUDA's libraries
    package_depth: int | None = 0  # none for a module that never leaves this environment
    variant: str = ""  # keeps its objects apart from those of other contents of its sources
    in_tree: bool = False  # it is imported from where it is built

    @property
    def library_dirs(self) -> list[str]:
        in_flags = values_of(linker_words(self.extension.link_flags), "-L")
        return [*self.extension.library_dirs, *self.shared_library_dirs, *in_flags]
