name: spill gate
on: [push, pull_request]

permissions:
  contents: read

jobs:
  spill-gate:
    # No GPU and no toolkit. Pinned, since a newer C library can clash with the pinned CUDA.
    runs-on: ubuntu-24.04
    env:
      # Where pip gets cudabuild: a git URL (git+https://...) or a wheel.
      CUDABUILD: ${{ vars.CUDABUILD_SOURCE }}
      TORCH_CUDA_ARCH_LIST: 8.0 9.0
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Pin the toolkit that the baseline was made with. Its major version must be torch's.
      - run: pip install "torch==2.14.*" "cuda-toolkit[nvcc,cudart,cccl]==13.0.*" "setuptools>=77" "$CUDABUILD"
      - run: pip install --no-build-isolation -v .
      - run: cudabuild check
