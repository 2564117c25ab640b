"""Time and memory of `cudabuild check` on a template library: python tests/benchmarks/gate_scale.py"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cudabuild.analysis import ptxas
from cudabuild.engine.reporting import Reporter
from cudabuild.model.records import Figures, Record
from cudabuild.model.report import ObjectInfo
from cudabuild.settings.loading import load_config

CUDABUILD = Path(sys.executable).with_name("cudabuild")
ARCHS = ("sm_80", "sm_90")
RUNS = 5


def block(number, arch):
    """ptxas's lines for one instance of a template with 16 long arguments."""
    arguments = "".join(
        f"N7library6detail19PolicyComponentNo{n:02}ILi{number}EEE" for n in range(16)
    )
    name, spill = f"_ZN7library6kernelI{arguments}EEvPf", 64 * (number % 10 == 0)
    return (
        f"ptxas info    : Compiling entry function '{name}' for '{arch}'\n"
        f"ptxas info    : Function properties for {name}\n"
        f"    {spill} bytes stack frame, {spill} bytes spill stores, {spill} bytes spill loads\n"
        f"ptxas info    : Used {24 + number % 200} registers, used 1 barriers, 4096 bytes smem\n"
    )


def lay_out(root, rows):
    """The same kernels as a report folder, a report.json and a log, 100 to a source."""
    records = []
    with (root / "build.log").open("w") as log:
        for first in range(0, rows // len(ARCHS), 100):
            figures = []
            for arch in ARCHS:
                text = "ptxas info    : 0 bytes gmem\n" + "".join(
                    block(first + n, arch) for n in range(100)
                )
                log.write(text)
                figures.append(
                    Figures(arch=arch, kernels=ptxas.parse(text.splitlines()).runs[0].kernels)
                )
            (root / f"k{first}.cu").touch()
            info = ObjectInfo(source=f"k{first}.cu", toolkit="13.0.88", archs=list(ARCHS))
            records.append(Record(kind="compile", info=info, output="", figures=figures))
    settings = {"CUDABUILD_REPORT_DIR": "report"}
    report = Reporter(load_config(start=root, environ=settings), "benchmark").end(records)
    assert len(report.kernels) == rows and min(len(kernel.name) for kernel in report.kernels) >= 600


def measure(root, *argv):
    started = time.perf_counter()
    child = subprocess.Popen([CUDABUILD, *argv], cwd=root, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, argv
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main():
    print("| input | rows | seconds | MB |\n| --- | --: | --: | --: |")
    for rows in (2_000, 20_000):
        with tempfile.TemporaryDirectory() as scratch:
            # In a child, so that this process's memory does not count towards the measured ones.
            subprocess.run([sys.executable, __file__, scratch, str(rows)], check=True)
            for name in ("report", "report/report.json", "build.log"):
                baseline = ("--baseline", f"{Path(name).name}.baseline.json")
                measure(scratch, "baseline", name, *baseline)
                runs = [
                    measure(scratch, "check", name, "--trust-log", *baseline) for _ in range(RUNS)
                ]
                seconds, memory = map(statistics.median, zip(*runs, strict=True))
                print(f"| {name} | {rows} | {seconds:.2f} | {memory:.0f} |", flush=True)
            limit = '[[tool.cudabuild.limits]]\nkernel = "*No00<{}>*"\nmax-registers = 255\n'
            Path(scratch, "pyproject.toml").write_text("".join(map(limit.format, range(2_000))))
            runs = [measure(scratch, "check", "report", "--no-baseline") for _ in range(3)]
            seconds, memory = map(statistics.median, zip(*runs, strict=True))
            print(f"| report, 2,000 limits | {rows} | {seconds:.2f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    lay_out(Path(sys.argv[1]), int(sys.argv[2])) if sys.argv[1:] else main()
