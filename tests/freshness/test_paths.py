"""Whether a path lies in a folder decides what is watched, cached and batched."""

import pytest

from cudabuild._util.paths import is_within


@pytest.mark.parametrize(
    ("path", "folder", "expected"),
    [
        ("/a/b", "/a/b/", True),
        ("/a/bc", "/a/b", False),
        ("/a", "/", True),
        ("/a/../cache/k.o", "/a", False),
        ("/a/../cache/k.o", "/cache", True),
        ("/a/../cache/k.o", "/a/../cache", True),
        ("/cache/k.o", "/a/../cache", True),
        ("/a/..", "/a", False),
    ],
)
def test_is_within(path, folder, expected):
    assert is_within(path, folder) is expected
