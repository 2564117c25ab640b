"""A rename is no regression, and a kernel is gone only on proof."""

import pytest
from support.rows import judge, row

EMPTY = "cub::EmptyKernel<void>()"


def shipped(name, module, stores=0):
    return row(name, stores, source=None, target=module)


@pytest.mark.parametrize(
    "before, after, status",
    [
        ([("k(size_t)", 24)], [("k(unsigned int)", 24)], 0),
        ([("k(size_t)", 24)], [("k(unsigned int)", 28)], 1),
        ([("k<1>()", 24)], [("k<1, true>()", 8)], 0),
        ([("k<1>()", 24)], [("k<2>()", 24), ("k<3>()", 24)], 1),
        ([("k<1>()", 24)], [("k<1>()", 0), ("k<2>()", 24)], 1),
        ([("k<1>()", 8), ("k<2>()", 24)], [("k<3>()", 24), ("k<4>()", 8)], 0),
        ([("k()", 24)], [("other()", 24)], 0),
        ([("k()", 24)], [("other()", 20)], 1),
        ([("k()", 24)], [("demo::k_kernel()", 20)], 0),
        ([("k<1>()", 24)], [("k<1, 0>()", 0), ("k<1, 1>()", 20)], 0),
        ([("k<1>()", 24)], [("k<1, 0>()", 20), ("k<1, 1>()", 20)], 1),
        (
            [("k<float>()", 0), ("k<double>()", 64)],
            [("k<float, 1>()", 8), ("k<double, 1>()", 0)],
            1,
        ),
        ([("k<double>()", 64)], [("k<float>()", 8)], 1),
        ([("k<64>()", 0), ("k<128>()", 64)], [("k<32>()", 8), ("k<256>()", 0)], 1),
        (
            [("k<64, int>()", 0), ("k<64, char>()", 64)],
            [("k<64, int>()", 0), ("k<9, int>()", 8)],
            1,
        ),
    ],
)
def test_renames(before, after, status):
    assert judge([row(*r) for r in before], [row(*r) for r in after]).exit_status == status


@pytest.mark.parametrize(
    "before, after, status",
    [
        ([row("a()"), row("b()")], [row("a()")], 0),
        ([row("a()"), row("b()", source="b.cu")], [row("a()")], 2),
        ([row(variant="f16.o"), row(variant="f32.o")], [row(variant="f16.o")], 2),
        ([row(target="p.f16._C"), row(target="p.f32._C")], [row(target="p.f16._C")], 2),
        (
            [row(stores=8, target="p.f16._C"), row(target="p.f32._C")],
            [row(target="p.f16._C"), row(stores=8, target="p.f32._C")],
            1,
        ),
    ],
)
def test_gone_from_a_build(before, after, status):
    assert judge(before, after).exit_status == status


def test_a_shared_kernel_vouches_for_no_module():
    before = [row(n, source=f"{m}.cu", target=m) for m in "ab" for n in (EMPTY, f"{m}()")]
    one = [shipped(EMPTY, "a.so"), shipped("a()", "a.so")]
    assert judge(before, one, from_binary=True).exit_status == 2
    both = [*one, shipped(EMPTY, "b.so"), shipped("b()", "b.so")]
    assert judge(before, both, from_binary=True).exit_status == 0


def test_a_new_library_does_not_inherit_from_one_that_cannot_be_measured():
    after = [shipped("k()", "old.so", None), shipped("k()", "new.so", 8)]
    assert judge([shipped("k()", "old.so", 8)], after, from_binary=True).exit_status == 1
