"""Rows that Python compiles, whose names and configurations change by themselves."""

import pytest
from support.rows import baseline_of, judge, kinds, row

from cudabuild.gate.baseline import encode_baseline, load_baseline
from cudabuild.model.report import Jit
from cudabuild.model.traits import Traits

DOUBLE = Traits(fp64_instructions=1)


def triton(variant, stores=0, tuning=None, **fields):
    jit = Jit(compiler="triton", tuning=tuning, tuned_for="(*fp32)" if tuning else "")
    fields = {"source": "ops.py"} | fields
    return row("k", stores, variant=f"{variant}, (*fp32)", jit=jit, **fields)


def fused(name, stores=0, size=512, block=1, tuning="chosen", function="Net.forward", **fields):
    jit = Jit(compiler="inductor", tuning=tuning, tuned_for=f"x<={size}")
    place = {"source": "net.py", "target": function, "variant": f"x<={size}, XBLOCK={block}"}
    return row(f"triton_poi_fused_{name}", stores, jit=jit, **place | fields)


def failed(verdict):
    return [(f.kernel.rpartition("fused_")[2], f.kind) for f in verdict.of("failure")]


def test_another_num_warps_is_the_same_kernel():
    before = [triton("BLOCK=128, num_warps=4"), triton("BLOCK=1024, num_warps=8", 64)]
    after = [triton("BLOCK=128, num_warps=8"), triton("BLOCK=1024, num_warps=4", 64)]
    assert kinds(judge(before, after)) == (0, ["renamed"])
    after = [triton("BLOCK=128, num_warps=8", 8), triton("BLOCK=1024, num_warps=4")]
    assert failed(judge(before, after)) == [("k", "spill")]


@pytest.mark.parametrize(
    ("configurations", "expected"),
    [
        ({"A=1": (0, "rejected"), "A=2": (8, "chosen")}, []),
        ({"A=1": (0, "rejected"), "A=2": (12, "chosen")}, ["spill"]),
        ({"A=1": (0, "rejected"), "A=3": (8, "chosen")}, ["spill"]),
        ({"A=1": (99, "rejected"), "A=2": (8, "chosen")}, ["renamed", "spill"]),
        ({"A=2": (8, "chosen")}, ["renamed", "spill"]),
    ],
)
def test_a_change_of_mind_is_no_finding(configurations, expected):
    before = [triton("A=1", 0, "chosen"), triton("A=2", 8, "rejected", registers=128)]
    after = [
        triton(name, *how, registers=32 if name == "A=1" else 128)
        for name, how in configurations.items()
    ]
    findings = judge(before, after).findings
    assert sorted(f.kind for f in findings if f.kind != "occupancy" or not expected) == expected


def test_a_configuration_without_tensor_cores_excuses_no_loss_of_them():
    def rows(mma):
        tiled = triton("M=16", 0, "candidate", traits=Traits(mma_instructions=mma))
        return [triton("M=1", 0, "candidate"), tiled]

    assert failed(judge(rows(1), rows(0))) == [("k", "tensor-cores")]


def test_a_baseline_keeps_the_worse_rivals(tmp_path):
    rows = [
        triton(f"A={n}", *how)
        for n, how in enumerate([(0, "chosen"), (0, "rejected"), (8, "rejected")])
    ]
    (tmp_path / "b.json").write_text(encode_baseline(baseline_of(*rows)))
    (entry,) = load_baseline(tmp_path / "b.json").section("triton", "sm_80")["ops.py"]
    assert [(rival.variant, rival.spills) for rival in entry.rivals] == [("A=2, (*fp32)", (8, 8))]


def test_a_gpu_that_triton_did_not_compile_for_is_named():
    rows = [triton("A=1", arch="sm_90a", dynamic_shared_bytes=200_000)]
    (warning,) = judge(rows, rows, {"gpus": ["9.0", "12.0"]}).findings
    assert warning.kind == "gpu-not-judged"
    assert "12.0" in warning.message and "would not launch" in warning.message


BEFORE = [fused("add"), fused("mul_sum", 16), fused("cos", traits=DOUBLE)]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([fused("add", size=9), fused("mul_sum", 16, size=9, registers=128)], []),
        ([fused("add_gelu_mul_sum", 16), fused("cos_sin", traits=DOUBLE), fused("view")], []),
        ([*BEFORE, fused("mean_pow", traits=DOUBLE)], [("mean_pow", "fp64")]),
        ([fused("add", traits=DOUBLE), *BEFORE[1:]], [("add", "fp64")]),
        ([*BEFORE, fused("cos", size=9, traits=DOUBLE)], []),
        ([*BEFORE, fused("view", 8)], [("view", "spill")]),
        ([fused("add_mul_sum", 20)], [("add_mul_sum", "spill")]),
        ([fused("add", 8, block=2), fused("add", tuning="rejected"), *BEFORE[1:]], []),
        ([*BEFORE, fused("log", 8, function="loss")], [("log", "new-spill")]),
        ([fused("add", arch=arch) for arch in ("sm_80", "sm_90a")], []),
    ],
)
@pytest.mark.parametrize("as_a_build", [False, True])
def test_a_compiled_function_is_judged_whole(after, expected, as_a_build):
    verdict = judge(BEFORE, after, as_a_build=as_a_build)
    assert failed(verdict) == expected
    assert not verdict.of("warning") and not verdict.of("cannot-judge")


def test_namesakes_in_two_graphs_keep_their_own_figures():
    before = [fused("mul", 16, size=8), fused("mul")]
    assert failed(judge(before, [before[0], fused("mul", 16)])) == [("mul", "spill")]


def test_a_function_that_did_not_run_cannot_be_judged():
    before = [*BEFORE, fused("log", function="loss")]
    (finding,) = judge(before, BEFORE).findings
    assert (finding.kind, finding.target) == ("source-missing", "loss")


def test_a_baseline_that_names_no_function_stands_for_all_of_its_file():
    before = [fused("add", 16, function=None)]
    assert judge(before, [fused("add", 16), fused("log", function="loss")]).exit_status == 0
    assert judge(before, [fused("add", 20)]).exit_status == 1
