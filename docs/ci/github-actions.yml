name: spill gate
on: [push, pull_request]

permissions:
  contents: read

env:
  # Where pip gets cudabuild: a git URL (git+https://...) or a wheel.
  CUDABUILD: ${{ vars.CUDABUILD_SOURCE }}

jobs:
  spill-gate:
    # No GPU and no toolkit. Pinned, since a newer C library can clash with the pinned CUDA.
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install cudabuild
        run: |
          pip wheel --no-deps --wheel-dir build/wheels "$CUDABUILD"
          pip install build/wheels/cudabuild-*.whl
      - name: Build
        run: CUDABUILD_REPORT=1 pip install -v --find-links build/wheels .
      # On its own, because an installer that reuses a cached wheel builds nothing.
      - name: Gate
        run: cudabuild check
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: cuda-report
          path: build/cuda-report
