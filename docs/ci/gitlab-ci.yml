# Set the CI/CD variable CUDABUILD to where pip gets cudabuild: a git URL or a wheel.
spill-gate:
  image: python:3.12  # has g++; nvcc is among the build's requirements
  script:
    - pip wheel --no-deps --wheel-dir build/wheels "$CUDABUILD"
    - pip install build/wheels/cudabuild-*.whl
    - CUDABUILD_REPORT=1 pip install -v --find-links build/wheels .
    # On its own, because an installer that reuses a cached wheel builds nothing.
    - cudabuild check --format junit -o build/spill-gate.xml
  artifacts:
    when: always
    paths: [build/cuda-report]
    reports:
      junit: build/spill-gate.xml
