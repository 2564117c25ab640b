import io
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, NVCC, TWO_ARCHS, figures_in_log, figures_in_report, kernel

from cudabuild.analysis.logs import read_log
from cudabuild.cli.main import main

pytestmark = pytest.mark.matrix

LOGS = sorted((DATA / "logs").glob("*.log"))


def text_of(name):
    return (DATA / "logs" / f"{name}.log").read_text()


def read(log):
    return read_log(io.BytesIO(log if isinstance(log, bytes) else log.encode()), "log")


def each_line(change):
    return lambda log: "".join(change(n, line) for n, line in enumerate(log.splitlines(True), 1))


SAVED_AS = {
    "pip": each_line(lambda n, x: f"      {x}"),
    "msbuild": each_line(lambda n, x: f"12>  {x}"),
    "actions": each_line(lambda n, x: f"2026-03-01T10:22:{n % 60:02}.1234567Z {x}"),
    "docker": each_line(lambda n, x: f"#14 {n}.52 {x}"),
    "line numbers": each_line(lambda n, x: f"{n}\t{x}"),
    "quoted reply": each_line(lambda n, x: f"> {x}"),
    "colour": each_line(
        lambda n, x: (
            "\x1b[0m" + x.replace("info", "\x1b[1;32minfo\x1b[m").replace(" '", " \x1b[1m'")
        )
    ),
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "cr": lambda log: log.replace("\n", "\r"),
    "bom": lambda log: "\ufeff" + log,
    "forum": lambda log: re.sub(r"'(\S*?)'", "\u2018\\1\u2019", re.sub(" +", " ", log)),
    "no-break spaces": lambda log: log.replace(" ", "\xa0"),
    "other jobs": each_line(lambda n, x: f"{x}[{n}/90] Building CXX object used_bytes.o\n\n"),
    "stray bytes": lambda log: log.encode().replace(b"\n", b"\ncaf\xe9 \xff\xfe\n"),
    "unknown fields": lambda log: log.replace(
        " registers,", " registers, 7 bytes novel mem, 3 widgets,"
    ),
    "no final newline": lambda log: log.rstrip("\n"),
}


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)
def test_each_log_gives_the_figures_that_it_shows(path):
    log, report = path.read_text(), read(path.read_bytes())
    measured = [k for k in report.kernels if k.spill_store_bytes is not None]
    ours = figures_in_report({"kernels": msgspec.to_builtins(measured)})
    assert sorted(f[1:] for f in ours) == sorted(f[1:] for f in figures_in_log(log))
    frames = re.findall(r"(\d+) bytes stack frame, (-?\d+) bytes spill stores, (-?\d+)", log)
    parts = [part for row in (*measured, *report.functions) for part in (row, *row.callees)]
    assert sorted(
        (p.stack_bytes, p.spill_store_bytes, p.spill_load_bytes) for p in parts
    ) == sorted(tuple(map(int, frame)) for frame in frames)
    assert report.complete == (
        path.stem.split(".")[0]
        not in ("werror", "rdc_link", "rdc_link_multi", "verbose_debug_lineinfo")
    )


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_log_as_people_save_it_gives_the_clean_logs_report(way):
    for path in LOGS:
        clean, saved = read(path.read_bytes()), read(SAVED_AS[way](path.read_text()))
        assert (saved.rows, saved.complete) == (clean.rows, clean.complete), path.name


def test_memory_and_barriers():
    rows = {(k.name, k.arch): k for k in read(text_of("resources.13.0")).kernels}
    trig, shared = rows["trig", "sm_80"], rows["shared_const", "sm_90"]
    assert (trig.constant_bytes, trig.constant_banks) == (392, {"0": 360, "2": 32})
    assert [callee.name for callee in trig.callees] == ["__internal_trig_reduction_slowpathd"]
    assert (shared.shared_bytes, shared.barriers, shared.constant_bytes) == (512, 1, None)
    assert {k.barriers for k in read(text_of("resources.11.8")).kernels} == {None}


def test_a_callee_has_its_own_figures_under_each_caller():
    rows = {k.name: k.callees[0].spills for k in read(text_of("noinline.13.0")).kernels}
    assert rows == {"roomy": (0, 0), "middle": (312, 312), "tight": (864, 920)}


@pytest.mark.parametrize(
    "name", ["noinline_debug.13.0", "names_rdc.13.0", "rdc_callee_maxrreg.13.0"]
)
def test_functions_that_stand_alone_are_no_callees(name):
    report = read(text_of(name))
    assert report.functions and not any(kernel.callees for kernel in report.kernels)


def test_nvlink_gives_registers_and_stack_but_no_spills():
    rows = read(text_of("rdc_link_multi.13.0")).kernels
    assert [(k.arch, k.registers, k.stack_bytes, k.spill_store_bytes) for k in rows] == [
        ("sm_80", 32, 608, None),
        ("sm_90", 32, 584, None),
    ]


def test_a_trace_shows_toolkit_archs_and_breach(project):
    shown = project.cudabuild("report", DATA / "logs/verbose_debug_lineinfo.13.0.log")
    assert all(word in shown for word in ("13.0.88", "sm_75", "policy breach: -G with -lineinfo"))


def test_a_log_cut_anywhere_never_gives_wrong_figures():
    log = text_of("resources.13.0")
    whole = {(k.name, k.arch): msgspec.structs.replace(k, callees=[]) for k in read(log).kernels}
    for cut in (
        *(log[:end] for end in range(0, len(log), 3)),
        *(log[s:] for s in range(0, len(log), 7)),
    ):
        for k in read(cut).kernels:
            assert (k.registers, k.spills) == (
                whole[k.name, k.arch].registers,
                whole[k.name, k.arch].spills,
            )


def test_spill_warnings_without_v_give_their_figures(project, capsys):
    project.write("k.cu", kernel(40) + "__global__ void clean() {}")
    expected = [figures[4:6] for figures in project.plain_figures("k.cu", *TWO_ARCHS)]
    log = project.run(NVCC, *TWO_ARCHS, "-Xptxas", "-warn-spills", "-fatbin", "k.cu")
    report = read(log)
    assert [k.spills for k in report.kernels] == sorted(filter(any, expected))
    assert {(k.name, k.arch, k.registers, k.shared_bytes) for k in report.kernels} == {
        ("k(float*, int)", None, None, None)
    }
    assert [gap.fix for gap in report.unmeasured] == ["compile with -Xptxas -v"]
    project.write("build.log", log)
    assert main(["report", "build.log"]) == 0 and "2 spilling" in capsys.readouterr().out
    assert main(["check", "build.log", "--trust-log", "--no-baseline"]) == 2


def test_a_missing_block_is_named():
    log = text_of("spill.13.0")
    for cut in (
        log[: log.index("472 bytes stack")],
        log[: log.index("ptxas info    : Compiling entry function 'spiller'")],
    ):
        report = read(cut)
        assert [k.name for k in report.kernels if k.registers] == ["clean(float*)"]
        assert any("spiller" in gap.reason and "cut off" in gap.reason for gap in report.unmeasured)


@given(st.randoms())
def test_interleaved_blocks_are_never_credited_to_the_wrong_kernel(random):
    logs = [text_of("spill.13.0"), text_of("resources.12.4")]
    truth = {
        (k.name, k.arch): (k.registers, k.spills, k.stack_bytes)
        for log in logs
        for k in read(log).kernels
    }
    streams, mixed = [log.splitlines(True) for log in logs], []
    while streams := [stream for stream in streams if stream]:
        mixed.append(random.choice(streams).pop(0))
    report = read("".join(mixed))
    assert all(
        (k.registers, k.spills, k.stack_bytes) == truth[k.name, k.arch] for k in report.kernels
    )
    assert len(report.kernels) == len(truth) or any(
        "interleaved" in gap.reason for gap in report.unmeasured
    )


def test_the_gate_on_logs(project):
    log = text_of("spill.13.0")
    project.write("good.log", log)
    project.write("worse.log", log.replace("872", "900"))
    project.write("part.log", "".join(log.splitlines(True)[1:7]))
    project.write("cut.log", log[: log.index("472 bytes stack")])
    project.write("empty.log", "")
    assert "cut off" in project.cudabuild("baseline", "cut.log", status=2)
    assert "no ptxas figures" in project.cudabuild("baseline", "empty.log", status=2)
    project.cudabuild("report", "good.log", "--format", "json", "-o", "made.json")
    assert "CUDA unknown sm_80" in project.cudabuild("baseline", "made.json")
    assert "--trust-log" in project.cudabuild("check", "good.log", status=2)
    assert "--trust-log" in project.cudabuild("check", "made.json", status=2)
    project.cudabuild("check", "-", "--trust-log", stdin=log)
    assert "872 -> 900" in project.cudabuild("check", "worse.log", status=1)
    assert "not in the log" in project.cudabuild("check", "part.log", "--trust-log", status=2)
    assert "spill_store_bytes: 872 -> 900" in project.cudabuild("diff", "good.log", "worse.log")


@pytest.mark.parametrize(
    "ending",
    [
        'b.cu(3): error: identifier "x" is undefined\nninja: build stopped: subcommand failed.',
        "ninja: build stopped: interrupted by user.",
        "bind.cpp:7:1: error: expected ';'",
        "make[2]: *** [Makefile:9: b.o] Error 1",
        "collect2: error: ld returned 1 exit status",
        "error: command '/usr/bin/g++' failed with exit code 1",
        "LINK : fatal error LNK1181: cannot open input file",
    ],
)
def test_the_log_of_a_failed_build_cannot_pass(project, capsys, ending):
    project.write("good.log", text_of("spill.13.0"))
    project.write("failed.log", f"{text_of('spill.13.0')}{ending}\n")
    assert main(["baseline", "good.log"]) == main(["check", "good.log", "--trust-log"]) == 0
    assert main(["check", "failed.log", "--trust-log"]) == 2
    assert "the build in failed.log failed" in capsys.readouterr().out


@pytest.mark.parametrize("start", [b"", LOGS[0].read_bytes()], ids=["whole", "appended"])
def test_a_log_in_utf_16_is_refused_with_the_way_to_convert_it(start):
    report = read(start + LOGS[0].read_text().encode("utf-16"))
    assert not report.complete and any("iconv -f UTF-16" in gap.fix for gap in report.unmeasured)
