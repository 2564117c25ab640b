# Sourced by the other scripts: enter the checkout and a virtual environment.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [ -z "${VIRTUAL_ENV:-}" ]; then
  [ -x .venv/bin/pip ] || python3 -m venv .venv
  . .venv/bin/activate
fi
python -m pip install --quiet "pip>=25.1"

# The example and the tests' isolated builds take everything from here, with --no-index.
fill_wheelhouse() {
  rm -f wheelhouse/cudabuild-*.whl
  python -m pip wheel --quiet --wheel-dir wheelhouse . \
    "cuda-toolkit[nvcc,cudart,cccl]==13.0.*" numpy "setuptools>=77" scikit-build-core cmake ninja \
    nanobind nvidia-cuda-nvdisasm build auditwheel patchelf
}
