"""Checkouts that share a compiler cache, and builds through sccache."""

import socket
import subprocess

from support import Project, tool
from support.layouts import fake_pybind11, lay_out


def checkout(new_project, name, tmp_path):
    project = new_project(name)
    lay_out(project)
    project.package(
        ["k.cu"],
        'archs = ["80", "90"]',
        'include-dirs = ["include"]\ndefine-macros = ["DEFINE=0", "OPTIONS=0"]',
    )
    project.env["PYTHONPATH"] = fake_pybind11(tmp_path / f"{name}-env", 0)
    return project


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def build_with_sccache(project, store_port, build=Project.build_ext, **env):
    """With a server and a local cache of its own. Returns the build's output and the misses."""
    project.env |= {
        "CUDABUILD_LAUNCHER": tool("sccache"),
        "SCCACHE_SERVER_PORT": str(free_port()),
        "SCCACHE_DIR": str(project.root.with_suffix(".sccache")),
        "SCCACHE_IDLE_TIMEOUT": "60",
    }
    if store_port:
        project.env["SCCACHE_REDIS_ENDPOINT"] = f"redis://127.0.0.1:{store_port}"
    try:
        said = build(project, **env)
        stats = subprocess.run(
            [tool("sccache"), "--show-stats"], env=project.env, capture_output=True, text=True
        )
    finally:
        subprocess.run([tool("sccache"), "--stop-server"], env=project.env, capture_output=True)
    rows = (line.rpartition(" ") for line in stats.stdout.splitlines())
    return said, {name.strip(): value for name, _, value in rows}
