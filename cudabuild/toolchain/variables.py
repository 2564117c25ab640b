"""The environment variables that reach the compilers without showing on a command line."""

import os

# nvcc adds these to every command line.
FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "PTXAS_FLAGS")
HEADER_PATH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
# Set for the compilers that we start, so that a stand-in nvcc does not wrap them again.
WRAPPED_VARIABLE = "_CUDABUILD_WRAPPED"
PAST_THE_STAND_IN = {WRAPPED_VARIABLE: "1"}
WITHOUT_FLAG_VARIABLES = PAST_THE_STAND_IN | dict.fromkeys(FLAG_VARIABLES, "")

_FOR_HOST = (*HEADER_PATH_VARIABLES, "GCC_EXEC_PREFIX", "COMPILER_PATH")
_FOR_NVCC = (*FLAG_VARIABLES, "NVCC_CCBIN", "CUDAFE_FLAGS", "INCLUDES", "SYSTEM_INCLUDES")


def hidden_inputs(*, cuda: bool = True) -> dict[str, str]:
    names = (*_FOR_NVCC, *_FOR_HOST) if cuda else _FOR_HOST
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def appending(flag: str) -> dict[str, str]:
    """Give nvcc a flag where ccache does not count it as a different compile."""
    return {"NVCC_APPEND_FLAGS": f"{os.environ.get('NVCC_APPEND_FLAGS', '')} {flag}"}
