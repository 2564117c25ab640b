"""sccache's distributed mode, set up on loopback from the manual's own files."""

import contextlib
import os
import re
import shutil
import subprocess
import time

import pytest
from support import REPOSITORY, tool
from support.caches import build_with_sccache, checkout, free_port
from support.layouts import behaviour


@contextlib.contextmanager
def running(project, role):
    argv = [tool("sccache-dist"), role, "--config", f"{role}.toml"]
    with subprocess.Popen(
        argv, cwd=project.root, env=project.env | {"SCCACHE_NO_DAEMON": "1"}
    ) as child:
        try:
            yield
        finally:
            child.kill()


def wait_for_a_server(project):
    env = {"SCCACHE_SERVER_PORT": free_port()}
    try:
        for _ in range(60):
            if '"num_servers":1' in project.run("sccache", "--dist-status", **env):
                return
            time.sleep(1)
        pytest.fail("no build server joined")
    finally:
        project.run("sccache", "--stop-server", **env)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() or not shutil.which("bwrap"), reason="needs root and bubblewrap")
def test_a_remote_build_equals_a_local_one_and_outlives_its_server(new_project, tmp_path):
    local, remote = (checkout(new_project, name, tmp_path) for name in ("local", "remote"))
    local.build_ext()
    places = {
        "10.0.0.1:10600": f"127.0.0.1:{free_port()}",
        "10.0.0.2:10501": f"127.0.0.1:{free_port()}",
        "/var/cache/sccache": str(tmp_path / "server"),
    }
    (tmp_path / "server").mkdir()
    manual = (REPOSITORY / "docs/speed.md").read_text()
    for name, text in re.findall(r'```toml title="(.*?)"\n(.*?)```', manual, re.DOTALL):
        remote.write(name, re.sub("|".join(places), lambda found: places[found[0]], text))
    remote.env["SCCACHE_CONF"] = str(remote.root / "client.toml")
    with running(remote, "scheduler"):
        with running(remote, "server"):
            wait_for_a_server(remote)
            stats = build_with_sccache(remote, None)[1]
        assert int(stats[places["10.0.0.2:10501"]]) > 0, stats
        assert remote.report()["kernels"] == local.report()["kernels"]
        assert behaviour(remote) == behaviour(local)
        remote.edit("hopper.h", "8", "40")
        build_with_sccache(remote, None)
        assert behaviour(remote)[1] == [4, 40]
