"""What a row with no entry of its own is held to."""

import re
from typing import get_args

import pytest
from support import REPOSITORY
from support.rows import baseline_of, judge, kinds, report, row, tree

from cudabuild.gate.update import describe_changes, updated
from cudabuild.gate.verdict import Kind
from cudabuild.model.operations import Selection
from cudabuild.model.traits import Traits
from cudabuild.render import cells, ci, markdown, text
from cudabuild.render.html import page
from cudabuild.settings.model import Settings

PLAIN, STUB = Traits(), Traits(stub=True)
DOUBLE, MMA = Traits(fp64_instructions=1), Traits(mma_instructions=1)
LOCAL = Traits(local_bytes=64)


def failures(verdict):
    return sorted(finding.kind for finding in verdict.of("failure"))


@pytest.mark.parametrize(
    ("old", "old_traits", "new", "traits", "source", "expected"),
    [
        ("a(float*)", PLAIN, "b(float*)", DOUBLE, "a.cu", ["fp64"]),
        ("a(float*)", PLAIN, "b(double*)", DOUBLE, "b.cu", []),
        ("a(float*)", PLAIN, "b<complex<double>>(void*)", DOUBLE, "b.cu", []),
        ("a(float*)", PLAIN, "axpy_f64", DOUBLE, "b.cu", []),
        ("a(float*)", PLAIN, "double_it(float*)", DOUBLE, "a.cu", ["fp64"]),
        ("a(double*)", DOUBLE, "b(float*)", DOUBLE, "a.cu", []),
        ("a(double*)", DOUBLE, "b(float*)", DOUBLE, "b.cu", ["fp64"]),
        ("a(double*)", DOUBLE, "b(Cells)", DOUBLE, "b.cu", []),
        ("a(float*)", PLAIN, "b(Cells)", DOUBLE, "b.cu", ["fp64"]),
        ("k<double>()", DOUBLE, "k<__half>()", DOUBLE, "a.cu", ["fp64"]),
        ("k<float>()", PLAIN, "k<double>()", DOUBLE, "a.cu", []),
        ("k<__half>()", MMA, "k<__nv_bfloat16>()", PLAIN, "a.cu", ["tensor-cores"]),
        ("launch<Gemm>(float*)", MMA, "launch<Fill>(float*)", PLAIN, "a.cu", []),
        ("k(float*)", MMA, "k(int*, int)", PLAIN, "b.cu", []),
        ("k(double*)", DOUBLE, "k(float*)", DOUBLE, "b.cu", ["fp64"]),
        ("gemm(int)", MMA, "helper(int)", PLAIN, "a.cu", []),
        ("a(int)", LOCAL, "b(int)", LOCAL, "a.cu", []),
        ("a(int)", LOCAL, "b(int)", Traits(local_bytes=128), "a.cu", ["local-memory"]),
        ("a(int)", LOCAL, "b(int)", LOCAL, "b.cu", ["local-memory"]),
        ("a(int)", PLAIN, "cub::EmptyKernel<void>()", STUB, "b.cu", []),
        ("cub::EmptyKernel<void>()", STUB, "b(int)", STUB, "a.cu", ["stub"]),
    ],
)
def test_a_new_kernel(old, old_traits, new, traits, source, expected):
    before = [row(old, traits=old_traits)]
    verdict = judge(before, [*before, row(new, traits=traits, source=source)])
    assert failures(verdict) == expected
    assert verdict.account == {"identical in figures": 1, "new": 1}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"k(float*, float)": PLAIN}, {"k(float*, double)": DOUBLE}, ["fp64"]),
        ({"k(float*, float)": PLAIN}, {"k(double*, float)": DOUBLE}, []),
        ({"k<float>(P, float)": PLAIN}, {"k<double>(P, float)": DOUBLE}, []),
        (
            {"k<1>()": PLAIN, "k<128>()": MMA},
            {"k<1>()": PLAIN, "k<128>()": MMA, "k<256>()": PLAIN},
            ["tensor-cores"],
        ),
        ({"fill_sym(double*)": PLAIN}, {"dfill(double*, int)": DOUBLE}, []),
        ({"fill_sym(float*)": PLAIN}, {"dfill(float*, int)": DOUBLE}, ["fp64"]),
        ({"k<A>()": DOUBLE, "k<B>()": PLAIN}, {"k<C>()": DOUBLE}, ["fp64"]),
        ({"gemm(int)": MMA}, {"gemm_mainloop(int)": MMA, "gemm_init(char)": PLAIN}, []),
        (
            {"g<16>(int)": MMA, "g<32>(int)": PLAIN},
            {"h(int)": PLAIN, "g<32>(int)": PLAIN},
            ["tensor-cores"],
        ),
        (
            {"t<float>()": PLAIN, "t<double>()": DOUBLE},
            {"t<float>()": PLAIN, "t<double>()": DOUBLE, "scale(float*)": DOUBLE},
            ["fp64"],
        ),
    ],
)
def test_no_doubtful_partner_excuses_a_slowdown(before, after, expected):
    sides = ([row(name, traits=each) for name, each in side.items()] for side in (before, after))
    assert failures(judge(*sides)) == expected


def test_a_kernel_that_moves_between_the_parts_of_two_jobs():
    before = [row("gemm(int)", traits=MMA), row("a()"), row("b()", source="b.cu")]
    after = [row("gemm(int)", source="b.cu"), *before[1:]]
    assert failures(judge(before, after, selection=Selection(sources=["b.cu"]))) == ["tensor-cores"]
    assert not failures(judge(before, after, selection=Selection(sources=["a.cu"])))


def test_accepting_one_source_keeps_the_others_and_names_new_slowdowns():
    old = baseline_of(row(stores=8), row("b()", source="b.cu"))
    now = report(row("b()", source="b.cu"), row("c(float*)", source="b.cu", traits=DOUBLE))
    new = updated(old, now, tree(["a.cu"]), Settings(), Selection(sources=["b.cu"]))
    assert new.section("13.0", "sm_80")["a.cu"] == old.section("13.0", "sm_80")["a.cu"]
    assert "c(float*) in b.cu: this new kernel computes in double" in next(
        describe_changes(old, new)
    )


def test_local_memory_that_an_old_ptxas_hides_is_named():
    rows = [row(stores=8, traits=Traits(local_bytes=None))]
    assert [f.severity for f in judge(rows, rows).findings] == ["warning"]
    assert kinds(judge(rows, rows, {"fail-on": ["local-memory"]})) == (2, ["no-traits"])


def test_a_kernel_with_no_entry_is_a_note_and_fails_under_strict():
    before, after = [row()], [row(), row("new()")]
    (note,) = judge(before, after).findings
    assert (note.kind, note.severity) == ("not-in-baseline", "note")
    assert "cudabuild baseline" in note.fix
    assert kinds(judge(before, after, strict=True)) == (1, ["not-in-baseline"])


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"sm_90a": PLAIN}, {"sm_90": PLAIN}, (0, [])),
        ({"sm_80": STUB, "sm_90a": PLAIN}, {"sm_80": STUB, "sm_90": STUB}, (1, ["stub"])),
        ({"sm_80": STUB, "sm_90a": MMA}, {"sm_80": STUB, "sm_89": STUB, "sm_90a": MMA}, (0, [])),
        ({"sm_80": MMA}, {"sm_75": PLAIN, "sm_80": MMA}, (1, ["tensor-cores"])),
        ({"sm_80": PLAIN}, {"sm_86": DOUBLE}, (1, ["fp64"])),
        ({"sm_90": PLAIN, "sm_90a": MMA}, {"sm_90": PLAIN}, (2, [])),
    ],
)
def test_a_new_or_changed_arch(before, after, expected):
    sides = [[row("k(int)", arch=a, traits=t) for a, t in side.items()] for side in (before, after)]
    verdict = judge(*sides)
    assert (verdict.exit_status, failures(verdict)) == expected
    assert kinds(judge([*sides[1]], sides[1], strict=True)) == (0, [])


def test_a_baseline_follows_a_changed_suffix():
    old, now = baseline_of(row(arch="sm_90a")), report(row(arch="sm_90"))
    for archs, kept in ((["90"], ["sm_90"]), (None, ["sm_90", "sm_90a"])):
        assert sorted(updated(old, now, tree(), Settings(archs=archs)).toolkits["13.0"]) == kept


def test_a_stub_is_expected_on_a_gpu_that_its_limit_leaves_out():
    before = [row("k(int)", arch="sm_90a")]
    after = [*before, row("k(int)", arch="sm_120", traits=STUB)]
    for gpus, status in ((["9.0"], 0), (["9.0", "12.1"], 1)):
        limits = [{"kernel": "k", "gpus": gpus}]
        assert judge(before, after, {"limits": limits}).exit_status == status


def test_an_arch_covers_its_suffixes():
    def rows(stores):
        return [row(arch="sm_90"), row("h()", stores, source="h.cu", arch="sm_90a")]

    only = Selection(["sm_90"])
    assert failures(judge(rows(0), rows(956), selection=only)) == ["spill"]
    assert judge(rows(0)[1:], rows(0)[1:], selection=only).exit_status == 0
    assert kinds(judge(rows(0), rows(0)[:1], selection=only)) == (2, ["arch-missing"])


def test_a_replaced_kernel_is_not_also_missing():
    def cubin(name, *instances):
        return [row(f"k<{each}>(int)", source=None, target=name) for each in instances]

    before, after = (
        cubin("old.cubin", "false", "true", "3"),
        cubin("new.cubin", "false, 0", "true, 0"),
    )
    assert kinds(judge(before, after, from_binary=True, as_a_build=True)) == (
        0,
        ["gone", "renamed"],
    )


def test_the_code_of_a_slow_sibling_excuses_no_instance():
    before = [row("k<true>()", traits=MMA, code_hash="fast"), row("k<false>()", code_hash="slow")]
    after = [row("k<true, 0>()", code_hash="slow"), row("k<false, 0>()", code_hash="edited")]
    assert failures(judge(before, after, as_a_build=True)) == ["tensor-cores"]


def test_every_format_has_the_account_and_the_changed_kernels():
    before = [row(name, code_hash=name, arch=arch) for name in "ab" for arch in ("sm_80", "sm_90")]
    after = [*before[:2], *(row("b", code_hash="x", arch=a) for a in ("sm_80", "sm_90")), row("c")]
    verdict = judge(before, after, as_a_build=True)
    assert cells.headline(verdict).endswith("passed: 5 rows (2 identical, 2 changed, 1 new)")
    assert "code changed: b (a.cu, sm_80 sm_90)" in text.verdict(verdict, [])
    assert "| `b` | `a.cu, sm_80 sm_90` |" in markdown.verdict(verdict, [])
    assert "<code>b</code> a.cu, sm_80 sm_90" in page.report(verdict.report, verdict)
    assert '"identical": 2' in ci.verdict_json(verdict)


def test_the_reference_has_every_kind():
    table = (REPOSITORY / "docs/reference.md").read_text().partition("## Findings")[2]
    rows = re.findall(r"^\| (`.*?) \|", table.partition("\n## ")[0], re.MULTILINE)
    assert sorted(re.findall(r"`(.*?)`", " ".join(rows[1:]))) == sorted(get_args(Kind))
