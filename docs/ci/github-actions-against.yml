name: spill gate
on: pull_request

permissions:
  contents: read

jobs:
  spill-gate:
    # No GPU and no toolkit. Pinned, since a newer C library can clash with the pinned CUDA.
    runs-on: ubuntu-24.04
    env:
      # Where pip gets cudabuild: a git URL (git+https://...) or a wheel.
      CUDABUILD: ${{ vars.CUDABUILD_SOURCE }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # down to the merge base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # And whatever else [build-system] requires lists.
      - run: pip install "$CUDABUILD" "cuda-toolkit[nvcc,cudart,cccl]==13.0.*" "setuptools>=77"
      - run: cudabuild check --against "origin/$GITHUB_BASE_REF"
