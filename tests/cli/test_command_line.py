"""Where a command's result goes, and arguments that are odd or wrong."""

import json
import shutil

import pytest
from support import BIN, DATA

pytestmark = pytest.mark.matrix


@pytest.fixture
def built(project):
    shutil.copytree(DATA / "format-1/project", project.root, dirs_exist_ok=True)
    project.env["CUDABUILD_REPORT_DIR"] = "cuda-report"
    project.cudabuild("report", "--format", "json", "-o", "cuda-report/report.json")
    (project.root / "copy").mkdir()
    shutil.copy(project.root / "cuda-report/report.json", project.root / "copy")
    project.write("CMakeLists.txt", "project(p)")
    (project.root / "link.json").symlink_to("joined.json")
    return project


def shell(project, line, **options):
    return project.run("bash", "-c", line.replace("cudabuild", str(BIN / "cudabuild")), **options)


@pytest.mark.parametrize(
    "line",
    [
        "report single.cu -o single.cu",
        "report -o callee.cu",
        "report -o pyproject.toml",
        "report -o CMakeLists.txt",
        "check -o cuda-baseline.json",
        "check -o cuda-report/report.json",
        "check joined.json -o joined.json",
        "check joined.json -o link.json",
        "report copy --arch 80 --format json -o copy/report.json",
        "diff cuda-report joined.json -o joined.json",
        "doctor joined.json -o joined.json",
    ],
)
def test_output_never_replaces_an_input_a_source_or_a_baseline(built, line):
    victim = built.root / line.split()[-1]
    before = victim.read_bytes()
    assert "-o would overwrite" in built.cudabuild(*line.split(), status=2)
    assert victim.read_bytes() == before


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/stderr", "/dev/fd/1"])
def test_output_to_a_stream_joins_the_log_that_it_is_redirected_to(built, name):
    shell(built, f"(echo before; cudabuild report --format json -o {name}; echo after) >log 2>&1")
    first, *document, last = (built.root / "log").read_text().splitlines()
    assert (first, last) == ("before", "after") and json.loads("".join(document))["kernels"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cudabuild check --arch nonsense", "nonsense"),
        ("CUDABUILD_PROFILE=fast cudabuild check", "CUDABUILD_PROFILE"),
        ("echo [ >> pyproject.toml; cudabuild check", "pyproject.toml"),
        ("cudabuild check --baseline cuda-report", "cuda-report"),
        ("cudabuild check missing.json", "missing.json does not exist"),
    ],
)
def test_a_refused_check_replaces_an_earlier_verdict(built, line, cause):
    assert built.json("check")["verdict"] == "pass"
    assert cause in shell(built, f"{line} --format json -o answer.out", status=2)
    assert json.loads((built.root / "answer.out").read_text())["verdict"] == "cannot-judge"


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("cudabuild check - <&-", 2, "standard input"),
        ("cudabuild check >&- && echo judged", 0, "judged"),
        ("cudabuild check missing.json 2>&- || echo $?", 0, "2"),
        ("cudabuild report -o .", 2, "cannot write"),
        ("cudabuild report -o /dev/fd/9", 2, "Bad file descriptor"),
        ("cudabuild doctor --timeout inf", 2, "--timeout is inf"),
        ("cudabuild doctor --timeout nan", 2, "--timeout is nan"),
    ],
)
def test_odd_streams_and_arguments(built, line, status, said):
    assert said in shell(built, line, status=status)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        (r'baseline = "a\u0000"', "baseline holds a NUL"),
        (r'extensions = [{name = "m", sources = ["\u0000"]}]', "extensions holds a NUL"),
        pytest.param("jobs = " + "9" * 5000, "not valid TOML", id="a huge number"),
    ],
)
def test_settings_that_no_program_could_use(built, setting, said):
    built.settings(setting)
    assert said in built.cudabuild("baseline", status=2)


@pytest.mark.parametrize("field", ["launch_bounds", "block_size"])
def test_a_negative_number_of_threads_is_damage(built, field):
    report = json.loads((built.root / "joined.json").read_text())
    report["kernels"][0][field] = -1
    built.write("joined.json", json.dumps(report))
    assert "joined.json has the wrong shape" in built.cudabuild("report", "joined.json", status=2)
