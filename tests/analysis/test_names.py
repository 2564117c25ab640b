import io

import pytest
from support import DATA

from cudabuild.analysis import names
from cudabuild.analysis.logs import read_log

pytestmark = pytest.mark.matrix


def kernels(log):
    return read_log(io.BytesIO((DATA / f"logs/{log}.log").read_bytes()), log).kernels


def test_names_are_readable_and_keep_overloads_apart():
    assert sorted(k.name for k in kernels("names_base.13.0")) == [
        "(anonymous namespace)::anon_kernel(float*)",
        "apply<launch(float*)::'lambda'(float*)>(launch(float*)::'lambda'(float*), float*)",
        "apply<launch(float*)::'lambda0'(float*)>(launch(float*)::'lambda0'(float*), float*)",
        "overloaded(float*)",
        "overloaded(int*)",
        "static_kernel(float*)",
        "tagged<(anonymous namespace)::Tag>(float*)",
    ]


@pytest.mark.parametrize("log", ["names_otherdir.13.0", "names_rdc.13.0"])
def test_hashes_are_normalised(log):
    assert [k.mangled for k in kernels(log)] == [k.mangled for k in kernels("names_base.13.0")]


def test_library_versions_and_arch_lists_leave_the_name():
    assert [k.name for k in kernels("names_cub.13.0")] == [
        k.name for k in kernels("names_cub_two_archs.13.0")
    ]
    for log in ("names_cub.12.4", "names_cub.13.5"):
        assert not [k.name for k in kernels(log) if "800" in k.name]


@pytest.mark.parametrize(
    ("mangled", "name"),
    [
        ("f", "f"),
        ("_Z1fPfi$1", "f(float*, int)"),
        ("_Zbroken", "_Zbroken"),
        ("_ZN38_INTERNAL_e4ed085d_8_names_cu_df18031213static_helperEf", "static_helper(float)"),
        (
            "_ZN3ns240_GLOBAL__N__e4ed085d_8_names_cu_df1803121kEv",
            "ns2::(anonymous namespace)::k()",
        ),
        (
            "_ZN3ns140_GLOBAL__N__e4ed085d_8_names_cu_df1803121kEv",
            "ns1::(anonymous namespace)::k()",
        ),
    ],
)
def test_odd_names(mangled, name):
    assert names.readable(names.stable_mangled(mangled)) == name


@pytest.mark.parametrize(
    ("full", "bare"),
    [
        ("unsigned int ns::f<unsigned int>(int)", "ns::f<unsigned int>(int)"),
        ("a<b, c>* f<int>(int)", "f<int>(int)"),
        ("(anonymous namespace)::f(unsigned int)", "(anonymous namespace)::f(unsigned int)"),
        ("bool A::operator<<int>(int) const", "A::operator<<int>(int) const"),
        ("A::f(int) const", "A::f(int) const"),
    ],
)
def test_return_types_are_dropped(full, bare):
    assert names.without_return_type(full) == bare
