from setuptools import setup

from cudabuild.torch import BuildExtension, CUDAExtension  # was: torch.utils.cpp_extension

setup(
    ext_modules=[
        CUDAExtension(
            "softsign._ops",
            ["csrc/ops.cpp", "csrc/kernels.cu"],
            extra_compile_args={"cxx": ["-O2"], "nvcc": ["--use_fast_math"]},
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
