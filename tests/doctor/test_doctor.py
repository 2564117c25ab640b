import pytest
from support import kernel

# A stand-in for the driver: FAKE_GPU is its GPU, or how it fails.
FAKE_DRIVER = """
    #include <stdlib.h>
    #include <string.h>
    #include <unistd.h>
    int cuDriverGetVersion(int* v) { *v = 13000; return 0; }
    int cuInit(unsigned f) { if (!strcmp(getenv("FAKE_GPU"), "hangs")) sleep(600); return !strcmp(getenv("FAKE_GPU"), "fails") ? 803 : !strcmp(getenv("FAKE_GPU"), "stub") ? 34 : 0; }
    int cuDeviceGetCount(int* n) { *n = 1; return 0; }
    int cuDeviceGetName(char* name, int n, int d) { strcpy(name, "Fake GPU"); return 0; }
    int cuDeviceGetAttribute(int* v, int a, int d) { int cc = atoi(getenv("FAKE_GPU")); *v = a == 75 ? cc / 10 : cc % 10; return 0; }
    int nvmlInit_v2(void) { return 0; }
    int nvmlSystemGetDriverVersion(char* v, unsigned n) { strcpy(v, "580.65.06"); return 0; }
    int nvmlDeviceGetCount_v2(unsigned* n) { *n = 1; return 0; }
    int nvmlDeviceGetHandleByIndex_v2(unsigned i, void** d) { return 0; }
    int nvmlDeviceGetCudaComputeCapability(void* d, int* a, int* b) { int cc = atoi(getenv("FAKE_GPU")); *a = cc / 10; *b = cc % 10; return 0; }
"""


@pytest.fixture
def fake_driver(project):
    project.write("driver.c", FAKE_DRIVER)
    (project.root / "driver").mkdir()
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        project.run("gcc", "-shared", "-fPIC", "driver.c", "-o", f"driver/{name}")
    project.env["LD_LIBRARY_PATH"] = str(project.root / "driver")


def test_no_gpu_is_no_failure(project):
    answer = project.json("doctor", CUDA_VISIBLE_DEVICES="")
    topics = {check["topic"]: check for check in answer["checks"]}
    assert answer["ok"] and topics["GPU"]["status"] == "info"
    assert topics["nvcc"]["status"] == topics["host compiler"]["status"] == "ok"
    assert "fix: set it to the toolkit" in project.cudabuild(
        "doctor", status=1, CUDA_HOME="/nowhere", CUDACXX=""
    )


@pytest.mark.usefixtures("fake_driver")
def test_a_driver_that_hangs_or_fails_becomes_a_message(project):
    assert "did not answer within 1 s" in project.cudabuild(
        "doctor", "--timeout", "1", status=1, FAKE_GPU="hangs"
    )
    assert "(803)" in project.cudabuild("doctor", status=1, FAKE_GPU="fails")
    assert "take the stubs folder off" in project.cudabuild("doctor", status=1, FAKE_GPU="stub")


@pytest.mark.usefixtures("fake_driver")
def test_load_asks_for_the_gpu_without_starting_cuda(project):
    code = "from cudabuild.toolchain import gpus; print(gpus.capabilities_here())"
    assert project.run("python", "-c", code, FAKE_GPU=89, CUDA_VISIBLE_DEVICES=0) == "[89]\n"


@pytest.mark.usefixtures("fake_driver")
def test_native_needs_no_compiler_under_nvrtc(project):
    project.write("k.cu", "__global__ void k() {}")
    env = {"PATH": "/nowhere", "FAKE_GPU": 89, "CUDABUILD_ARCHS": "native"}
    assert (
        project.json("report", "k.cu", "--backend", "nvrtc", **env)["kernels"][0]["arch"] == "sm_89"
    )


@pytest.mark.usefixtures("fake_driver")
def test_whether_a_build_runs(project):
    project.write("k.cu", kernel(4))
    project.package(settings='archs = ["86+PTX"]\nrequires-driver = ">=580.65"')
    assert "will not run on this machine's Fake GPU" in project.build_ext(FAKE_GPU=80)
    assert "will not run" not in project.build_ext(FAKE_GPU=89)
    doctor = ("doctor", "build/cuda-report")
    assert "runs by machine code" in project.cudabuild(*doctor, FAKE_GPU=89)
    assert "CUDABUILD_ARCHS=80" in project.cudabuild(*doctor, status=1, FAKE_GPU=80)
    assert "runs by PTX" in project.cudabuild(*doctor, "--gpu", "9.0", "--driver", "590.44")
    assert "needs driver 580" in project.cudabuild(
        *doctor, "--gpu", "86", "--driver", "525.60", status=1
    )
    assert "requires driver >=580.65" in project.cudabuild(
        *doctor, "--gpu", "86", "--driver", "580.1", status=1
    )
    project.build_ext(FAKE_GPU=89, CUDABUILD_ARCHS="native")
    assert [k["arch"] for k in project.report()["kernels"]] == ["sm_89"]


@pytest.mark.usefixtures("fake_driver")
def test_requires_driver_is_checked_at_run_time_and_never_at_build_time(project):
    project.write(
        "v.cpp",
        """
        #include <cudabuild/device.h>
        extern "C" int value() {
          try { cudabuild::require_device(); } catch (const cudabuild::CudaError& error) {
            const std::string text = error.what();
            return text.find("requires driver") != text.npos && text.find("built for: archs 80, CUDA 1") != text.npos;
          }
          return -1;
        }
        """,
    )
    project.env["FAKE_GPU"] = "80"
    for wanted, refused in ((">=590", 1), ("~=580.60, !=580.65.*", 1), ("==580.*,>580.65.5", 0)):
        project.package(["v.cpp"], f'archs = "80"\nrequires-driver = "{wanted}"')
        project.build_ext()
        assert project.call() == refused, wanted
