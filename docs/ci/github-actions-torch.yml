name: spill gate
on: [push, pull_request]

permissions:
  contents: read

jobs:
  spill-gate:
    # No GPU and no toolkit. Pinned, since a newer C library can clash with the pinned CUDA.
    runs-on: ubuntu-24.04
    env:
      # Fill in where pip gets cudabuild: a git URL (git+https://...) or a wheel.
      # Not from a repository variable, which pull requests from forks do not get.
      CUDABUILD: ""
      TORCH_CUDA_ARCH_LIST: 8.0 9.0
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      # The torch that the baseline was made with. It pins cuda-toolkit, and so the nvcc of the next step.
      - run: pip install "torch==2.14.*"
      - run: pip install "cuda-toolkit[nvcc,cudart,cccl]" "setuptools>=77" "${CUDABUILD:?set it in this workflow}"
      - run: pip install --no-build-isolation -v .
      - run: cudabuild measure  # for the kernels in cuda-kernels.json
      - run: cudabuild check
