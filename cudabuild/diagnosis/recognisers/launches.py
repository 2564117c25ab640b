"""Failures on the GPU, and of the driver."""

import re

from cudabuild._util.errors import Advice
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser

_TORCH_LACKS = r"CUDA capability (sm_\w+) is not compatible with the current PyTorch"


def no_kernel_image(found: re.Match[str], known: Circumstances) -> Advice:
    if lacking := re.search(_TORCH_LACKS, found.string):
        return Advice(
            f"the installed torch holds no code for this GPU, {lacking[1]}",
            f"install a torch whose torch.cuda.get_arch_list() covers {lacking[1]}, and build "
            "the extensions again",
        )
    return Advice(
        "the module or library that launched the kernel holds no code for this GPU",
        "`cudabuild doctor MODULE` shows its archs; install a build for this GPU, or add its arch "
        "to CUDABUILD_ARCHS (for torch's own build, TORCH_CUDA_ARCH_LIST)",
    )


def triton_resources(found: re.Match[str], known: Circumstances) -> Advice:
    fewer = "fewer num_warps" if found["what"] == "threads" else "smaller blocks or num_stages"
    return Advice(
        f"a Triton kernel needs more {found['what']} than this GPU has: {found['needed']} for "
        f"a limit of {found['limit']}",
        f"use {fewer} on this GPU, or add such a config to its autotuner",
    )


RECOGNISERS = (
    Recogniser(
        "no-kernel-image",
        "The GPU has no code to run",
        rf"no kernel image is available|\bCUDA_ERROR_NO_BINARY_FOR_GPU:|{_TORCH_LACKS}",
        no_kernel_image,
    ),
    Recogniser(
        "ptx-too-new",
        "The driver cannot compile the PTX",
        r"PTX was compiled with an unsupported toolchain|CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        cause="the module has only PTX for this GPU, from a toolkit that is newer than the driver",
        fix="update the driver, or build machine code for this GPU: add its arch to "
        "CUDABUILD_ARCHS (for torch's own build, TORCH_CUDA_ARCH_LIST)",
    ),
    Recogniser(
        "old-driver",
        "The driver is too old",
        r"driver version is insufficient for CUDA runtime|driver on your system is too old",
        cause="the driver is missing, or is older than the CUDA that the program was built with",
        fix="update the driver, or install a build for the CUDA version that nvidia-smi shows. A "
        "container needs --gpus all",
    ),
    Recogniser(
        "driver-mismatch",
        "The driver's parts differ in version",
        r"unsupported display driver / cuda driver combination|Driver/library version mismatch"
        r"|forward compatibility was attempted on non supported HW",
        cause="the driver's libraries do not fit the kernel module that is loaded",
        fix="after a driver update, reboot; otherwise take CUDA's compat folder off the library "
        "path",
    ),
    Recogniser(
        "no-gpu",
        "The program sees no GPU",
        r"no CUDA-capable device is detected|Error: (?:Found no NVIDIA driver|No CUDA GPUs are)",
        cause="the program sees no GPU",
        fix="see whether nvidia-smi lists one, and whether CUDA_VISIBLE_DEVICES hides it. A "
        "container needs --gpus all",
    ),
    Recogniser(
        "torch-without-cuda",
        "torch has no CUDA",
        r"Error: Torch not compiled with CUDA enabled",
        cause="the installed torch was built without CUDA",
        fix="install a CUDA build of torch",
    ),
    Recogniser(
        "built-without-cuda",
        "The extension was built without CUDA",
        r"Error: .*(?:[Nn]ot compiled with (?:GPU|CUDA) support"
        r"|implementation for device cuda:\d+ not found)",
        cause="the package was built without its CUDA code, as many are when the build sees no GPU "
        "or no toolkit",
        fix="delete its build folder, and build it again with CUDA_HOME set and a GPU in sight "
        "(many take FORCE_CUDA=1 in its place); give pip --no-cache-dir",
    ),
    Recogniser(
        "gpu-memory",
        "The GPU runs out of memory",
        r"CUDA (?:error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation:"
        r"|cupy\.cuda\.memory\.OutOfMemoryError",
        cause="the GPU ran out of memory while the program ran",
        fix="use smaller batches or arrays, and see in nvidia-smi what else holds its memory",
    ),
    Recogniser(
        "triton-resources",
        "A Triton kernel does not fit the GPU",
        r"out of resource: (?P<what>[a-z ]+), Required: (?P<needed>\d+), "
        r"Hardware limit: (?P<limit>\d+)",
        triton_resources,
    ),
    Recogniser(
        "launch-resources",
        "A block has too many threads for its registers",
        r"too many resources requested for launch",
        cause="a block needs more than the GPU can give it, most often registers",
        fix="launch fewer threads in a block, or give the kernel __launch_bounds__ with that size",
    ),
    Recogniser(
        "illegal-address",
        "A kernel uses a bad address",
        r"an illegal memory access was encountered|[Ee]rror.*: misaligned address",
        cause="a kernel used a bad address. The error can show at a later call than its launch",
        fix="run the program under compute-sanitizer, which names the kernel, and with -lineinfo "
        "the line",
    ),
)
