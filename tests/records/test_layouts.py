"""Ways in which real projects are laid out and built, which the gate must hold in."""

import shutil

import pytest
from support import NVCC, figures_in_report, kernel

BIG, SMALL = (f"nvcc -arch=sm_80 -DLIVE={size} -c k.cu -o k.o" for size in (40, 4))
NO_SPILLS = '[[tool.cudabuild.limits]]\nkernel = "*"\nmax-spill-bytes = 0\n'


@pytest.fixture
def strict(project):
    project.write("k.cu", kernel("LIVE"))
    project.settings(NO_SPILLS)
    return project


def check(project, *inputs, **options):
    return project.cudabuild("check", "--no-baseline", *inputs, **options)


@pytest.mark.parametrize("use", ["cp k.o big.o", "ld -r k.o -o linked"])
def test_a_variant_that_is_used_and_then_overwritten(strict, use):
    strict.cudabuild("run", "--", "sh", "-c", f"{BIG} && {use} && {SMALL}")
    check(strict, status=1, saying="max-spill-bytes")
    assert len(strict.report()["kernels"]) == 2


def test_single_calls_keep_a_variant_only_while_a_copy_holds_it(strict):
    strict.run("sh", "-c", f"cudabuild {BIG} && ar rc libbig.a k.o && cudabuild {SMALL}")
    check(strict, status=1, saying="max-spill-bytes")
    (strict.root / "libbig.a").unlink()
    check(strict, saying="passed: 1 row")


def test_an_object_of_a_single_call_outlives_a_build_of_its_source(strict):
    strict.package(settings=f'archs = ["80"]\n{NO_SPILLS}', extension='define-macros = ["LIVE=4"]')
    strict.cudabuild(*BIG.replace("k.o", "big.o").split())
    strict.build_ext()
    check(strict, status=1, saying="max-spill-bytes")
    (strict.root / "big.o").unlink()
    check(strict, saying="passed: 1 row")


def test_a_source_that_no_target_builds_any_more(strict):
    strict.write("old.cu", kernel(40, "old"))
    rule = "%.fatbin: %.cu\n\tnvcc -arch=sm_80 -DLIVE=4 -fatbin $<\n"
    (strict.root / "Makefile").write_text(f"all: k.fatbin old.fatbin\n{rule}")
    strict.cudabuild("run", "--", "make")
    check(strict, status=1, saying="old(")
    strict.edit("Makefile", " old.fatbin", "")
    strict.run("sh", "-c", "rm *.fatbin")
    strict.cudabuild("run", "--", "make")
    check(strict, saying="passed: 1 row")


def test_a_cmake_tree_that_is_moved_and_built_again(project):
    project.write("k.cu", kernel(40))
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.24)\nproject(x CUDA)\nadd_library(x k.cu)",
    )
    forced = "-DCMAKE_CUDA_ARCHITECTURES=80-real -DCMAKE_CUDA_COMPILER_FORCED=ON"
    build = (
        "run",
        "--",
        "sh",
        "-c",
        f"cmake --fresh -G Ninja -B out {forced} && cmake --build out",
    )
    project.cudabuild(*build)
    project.root = project.root.rename(project.root.with_name("moved"))
    project.cudabuild(*build)
    assert figures_in_report(project.report()) == project.plain_figures("k.cu")


def test_a_member_of_a_monorepo_keeps_its_own_flags(strict):
    strict.write(
        "member/pyproject.toml", '[tool.cudabuild]\nnvcc-flags = ["-DLIVE=40", "-Iinclude"]'
    )
    shutil.copy(strict.root / "heavy.cuh", strict.write("member/include/heavy.cuh", ""))
    strict.write("member/src/k.cu", kernel("LIVE"))
    strict.cudabuild("run", "--", "sh", "-c", "cd member/src && nvcc -arch=sm_80 -fatbin k.cu")
    check(strict, status=1, saying="member/src/k.cu")
    strict.edit("member/pyproject.toml", "40", "4")
    check(strict, status=2, saying="member/pyproject.toml changed")


def test_a_build_split_over_jobs_is_judged_in_another_checkout(new_project):
    def checkout(name):
        job = new_project(name)
        job.write(".gitignore", "generated/")
        job.write("k.cu", '#include "generated/size.h"\n' + kernel("SIZE"))
        job.run("git", "init", "-q")
        return job

    gate = checkout("gate")
    for arch in ("80", "90"):
        job = checkout(arch)
        job.write("generated/size.h", "#define SIZE 40")
        job.cudabuild("run", "--", "nvcc", f"-arch=sm_{arch}", "-fatbin", "k.cu")
        shutil.move(job.root / "build/cuda-report", gate.root / arch)
    gate.cudabuild("baseline", "80", "90")
    gate.cudabuild("check", "80", "90", saying="passed: 2 rows")
    gate.cudabuild("check", "80", status=2, saying="sm_90 was not built")
    (gate.root / "heavy.cuh").unlink()
    gate.cudabuild("check", "80", "90", status=2, saying="heavy.cuh went missing")


def test_a_header_outside_the_project_counts_unless_it_is_absent(strict):
    header = strict.write("../core/size.h", "#define LIVE 4")
    strict.compile("k.cu", "-isystem", "../core", "-include", "size.h")
    check(strict)
    header.write_text("#define LIVE 40")
    check(strict, status=2, saying="size.h changed")
    header.unlink()
    check(strict)


def test_a_second_job_judges_unseen_code_from_the_report_folder(strict):
    script = f"{NVCC} {BIG.removeprefix('nvcc ')} && ar rc libk.a k.o && rm k.o"
    strict.cudabuild("run", "--", "sh", "-c", script)
    (strict.root / "libk.a").unlink()
    check(strict, status=1, saying="max-spill-bytes")


def test_an_old_build_folder_that_fails_is_named(strict):
    for folder, size in (("old", 40), ("new", 4)):
        strict.write("k.cu", kernel(size))
        script = f"mkdir {folder} && cd {folder} && nvcc -arch=sm_80 -c ../k.cu && ar rc libk.a k.o"
        strict.cudabuild("run", "--", "sh", "-c", script)
    check(strict, status=2, saying="rebuild, delete or exclude old/k.o, old/libk.a")
    check(strict, "build/cuda-report/report.json", status=2, saying="old/libk.a")
    shutil.copytree(strict.root / "build/cuda-report", strict.root.parent / "copy")
    check(strict, "../copy", status=2, saying="old/libk.a")
    strict.cudabuild("baseline")
    assert "spill_store" not in (strict.root / "cuda-baseline.json").read_text()
    strict.settings(f'exclude = ["old"]\n{NO_SPILLS}')
    check(strict, saying="passed: 1 row")
    strict.settings(NO_SPILLS)
    shutil.rmtree(strict.root / "old")
    check(strict, saying="passed: 1 row")


def test_ptx_that_a_later_call_assembles(strict):
    script = "nvcc -arch=sm_80 -DLIVE=4 -ptx k.cu && nvcc -arch=sm_80 -cubin k.ptx"
    strict.cudabuild("run", "--", "sh", "-c", script)
    check(strict, saying="passed: 1 row")
    strict.edit("k.cu", "LIVE", "40")
    check(strict, status=2, saying="k.cu changed")


def test_a_run_that_builds_nothing_clears_no_refusal(strict):
    strict.write("setup.py", "")
    build = ("run", "--", "sh", "-c", f"{SMALL} && test ! -e broken")
    strict.cudabuild(*build)
    strict.cudabuild("run", "--", "false", status=1)
    strict.cudabuild("run", "--", "true")
    check(strict, saying="passed: 1 row")
    strict.write("setup.py", "# edited")
    strict.cudabuild("run", "--", "true")
    check(strict, status=2, saying="setup.py changed")
    strict.write("broken", "")
    strict.cudabuild(*build, status=1)
    strict.cudabuild("run", "--", "true")
    check(strict, status=2, saying="the last build failed")


def test_a_copy_of_the_project_stands_alone(strict):
    strict.write("x.cu", kernel(40, "x"))
    strict.write("Makefile", "")
    strict.cudabuild("run", "--", "sh", "-c", f"{SMALL} && nvcc -arch=sm_80 -fatbin x.cu")
    strict.root = shutil.copytree(strict.root, strict.root.with_name("copy"))
    (strict.root / "x.cu").unlink()
    strict.cudabuild("run", "--", "true")
    assert "../" not in check(strict, status=2, saying="delete or exclude x.fatbin")
    (strict.root / "x.fatbin").unlink()
    check(strict, saying="passed: 1 row")


def test_a_run_takes_the_place_of_a_stale_build(strict):
    strict.package(settings=f'archs = ["80"]\n{NO_SPILLS}', extension='define-macros = ["LIVE=4"]')
    strict.cudabuild("measure")
    strict.edit("k.cu", "LIVE", "LIVE + 1")
    strict.cudabuild("run", "--", *SMALL.split())
    check(strict, saying="passed: 1 row")


def test_single_calls_whose_outputs_go(strict):
    strict.write("b.cu", kernel(40, "b"))
    strict.cudabuild("nvcc", "-arch=sm_80", "-DLIVE=4", "-lib", "k.cu", "b.cu", "-o", "l.a")
    (strict.root / "l.a").unlink()
    strict.cudabuild("nvcc", "-arch=sm_80", "-DLIVE=4", "-lib", "k.cu", "-o", "l.a")
    check(strict, saying="passed: 1 row")
    strict.compile("b.cu")
    (strict.root / "b.cu.o").rename(strict.root.parent / "installed")
    strict.edit("b.cu", "40", "41")
    check(strict, status=2, saying="b.cu changed")
