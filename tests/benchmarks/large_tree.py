"""`cudabuild check` after a `run`, in a tree of 50,000 files and 2 GB of binaries, beside `find`.

python tests/benchmarks/large_tree.py [the cudabuild to time]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CUDABUILD = sys.argv[1] if sys.argv[1:] else Path(sys.executable).with_name("cudabuild")
SOURCE = "__global__ void k(float* p) { *p = 1; }\nchar padding[10'000'000] = {1};\n"
BUILD = "nvcc -arch=sm_80 -shared -Xcompiler -fPIC k.cu -o libk.so"
RUNS = 11


def seconds(*argv):
    started = time.perf_counter()
    subprocess.run(argv, check=True, capture_output=True)
    return time.perf_counter() - started


def fill():
    """Half of the 200 binaries have device code."""
    for number in range(50_000):
        path = Path(
            f"src/{number // 1000}/{number // 20}/{number}.{('py', 'h', 'dat')[number % 3]}"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text\n" * 20)
    Path("host.cpp").write_text(SOURCE.partition("\n")[2])
    seconds("g++", "-shared", "host.cpp", "-o", "libhost.so")
    for number in range(200):
        shutil.copy(("libk.so", "libhost.so")[number % 2], f"src/{number % 50}/lib{number}.so")


def main():
    Path("k.cu").write_text(SOURCE)
    seconds(CUDABUILD, "run", "--", *BUILD.split())
    seconds(CUDABUILD, "baseline")
    time.sleep(3)
    alone = statistics.median(seconds(CUDABUILD, "check") for _ in range(RUNS))
    fill()
    time.sleep(3)  # a file that is newer is looked at each time
    first = seconds(CUDABUILD, "check")
    pairs = [(seconds(CUDABUILD, "check"), seconds("find", ".")) for _ in range(RUNS)]
    again, find = map(statistics.median, zip(*pairs, strict=True))
    print(f"empty tree {alone:.2f} s; first {first:.2f} s; again {again:.2f} s; find {find:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache:
        os.chdir(scratch)
        os.environ["XDG_CACHE_HOME"] = cache
        main()
