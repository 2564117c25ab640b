import json

import pytest
from support.rows import baseline_of, row

from cudabuild.gate.baseline_file import encode_baseline, load_baseline


def source(name, stores=0):
    archs = ("sm_80", "sm_90")
    return [row(f"{name}_{n}()", stores, source=f"{name}.cu", arch=a) for a in archs for n in "12"]


BASE = [*source("a"), *source("z", 8)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (source("m1"), source("m2")),
        (source("zy"), source("zz")),
        (source("0"), source("1")),
        (source("m1"), source("m2", 8)),
    ],
    ids=["neighbours", "both last", "both first", "one spills"],
)
def test_branches_that_add_unrelated_files_merge_in_git(project, ours, theirs):
    for name, added in {"base": [], "ours": ours, "theirs": theirs}.items():
        project.write(name, encode_baseline(baseline_of(*BASE, *added)))
    merged = project.run("git", "merge-file", "--stdout", "ours", "base", "theirs")
    assert merged == encode_baseline(baseline_of(*BASE, *ours, *theirs))


def test_deleting_a_section_retires_its_spill_free_lines_too(project):
    document = json.loads(encode_baseline(baseline_of(*BASE)))
    del document["toolkits"]["13.0"]["sm_80"]
    baseline = load_baseline(project.write("baseline.json", json.dumps(document)))
    assert baseline == baseline_of(*(kernel for kernel in BASE if kernel.arch == "sm_90"))
