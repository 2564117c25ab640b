"""Time reading a large library, beside cuxray and NVIDIA's bare tools.

python tests/benchmarks/binaries.py LIBRARY, with cuxray, cuobjdump and nvdisasm on PATH.
The peers disassemble all that they read, so spills are compared on a sample of its cubins.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ARCH, EVERY = "90", 25
WIDTHS = {"128": 16, "64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}


def timed(label, script, folder):
    started = time.perf_counter()
    child = subprocess.Popen(
        ["sh", "-c", script], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = status
    assert not status, script
    print(
        f"| {label} | {time.perf_counter() - started:.1f} s | {usage.ru_maxrss / 1024:.0f} MB |",
        flush=True,
    )


def marked_bytes(listing):
    accesses = re.findall(r"\b(?:ST|LD)L((?:\.\w+)*)\s.*SpillRefill", listing)
    return sum(next((WIDTHS[m] for m in modes.split(".") if m in WIDTHS), 4) for modes in accesses)


def main():
    library, jobs = shlex.quote(os.path.abspath(sys.argv[1])), len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("| command | time | largest process |\n| --- | --: | --: |")
        timed("whole: cudabuild", f"cudabuild report {library} --arch {ARCH}", folder)
        timed(
            "whole: cuobjdump -res-usage", f"cuobjdump -res-usage -arch sm_{ARCH} {library}", folder
        )
        subprocess.run(
            f"cuobjdump -xelf sm_{ARCH}.cubin {library}",
            shell=True,
            cwd=folder,
            check=True,
            capture_output=True,
        )
        (folder / "sample").mkdir()
        for path in sorted(folder.glob("*.cubin"))[::EVERY]:
            path.rename(folder / "sample" / path.name)
        sizes = [path.stat().st_size for path in folder.glob("sample/*")]
        print(f"| the sample: {len(sizes)} cubins, {sum(sizes) / 1e6:.0f} MB | | |")
        each = f"ls sample/*.cubin | xargs -P{jobs} -I@"
        timed("sample: cudabuild", "cudabuild report sample --format json -o ours.json", folder)
        timed("sample: nvdisasm", f"{each} sh -c 'nvdisasm -c @ > $(basename @).txt'", folder)
        timed("sample: cuxray", f"{each} cuxray report --fast --no-cache --json @", folder)
        rows = json.loads((folder / "ours.json").read_text())["kernels"]
        parts = (part for row in rows for part in (row, *row["callees"]))
        ours = sum(part["spill_store_bytes"] + part["spill_load_bytes"] for part in parts)
        theirs = sum(marked_bytes(path.read_text()) for path in folder.glob("*.txt"))
        print(f"spill bytes in the sample: {ours} by cudabuild, {theirs} by nvdisasm's marks")


if __name__ == "__main__":
    main()
