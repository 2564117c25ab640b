"""Reading, hashing and atomically replacing files."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cudabuild.errors import CudabuildError

T = TypeVar("T")

MAX_DOCUMENT_BYTES = 1 << 30
_DIGEST_LENGTH = 20


def digest(*values: object) -> str:
    return bytes_digest(json.dumps(msgspec.to_builtins(values), sort_keys=True).encode())


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def file_digest(path: str | Path) -> str | None:
    """The content's hash, or None if there is no such regular file."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:_DIGEST_LENGTH]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch name that takes the place of `path` only if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        os.replace(scratch, path)
    except OSError as error:
        raise CudabuildError(
            f"cannot write {path}: {error.strerror}",
            "make its folder writable, free some space, or choose another place for it",
        ) from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write(path: Path, content: str) -> None:
    """Replace a file whole. It keeps its mode, and a link keeps pointing at it."""
    data = _encoded(content)
    if path.is_char_device() or path.is_fifo():
        path.write_bytes(data)
        return
    path = Path(os.path.realpath(path))
    with replacing(path) as scratch:
        scratch.write_bytes(data)
        if path.is_file():
            shutil.copymode(path, scratch)


def write_if_changed(path: Path, text: str) -> None:
    """Keep the file's time when its content stays, so that build tools do not react."""
    if not path.is_file() or path.read_bytes() != _encoded(text):
        write(path, text)


def write_script(path: Path, text: str) -> None:
    if not path.is_file() or path.read_bytes() != _encoded(text):
        with replacing(path) as scratch:
            scratch.write_bytes(_encoded(text))
            scratch.chmod(0o755)


def link(path: Path, target: str | Path) -> None:
    if not path.is_symlink() or os.readlink(path) != str(target):
        with replacing(path) as scratch:
            scratch.symlink_to(target)


def save(path: Path, value: object) -> None:
    write(path, json.dumps(msgspec.to_builtins(value)))


def load_cached(path: Path, shape: type[T]) -> T | None:
    """Read what `save` wrote, where a missing or damaged file only costs time."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), shape)
    except (OSError, ValueError, msgspec.ValidationError):
        return None


def load_document(path: Path, formats: dict[str, type[T]], version: int, fix: str) -> T:
    """Read a versioned JSON file of one of our `formats`, or say what is wrong with it."""
    document = _parse(path, fix)
    name = document.get("format") if isinstance(document, dict) else None
    if not isinstance(name, str) or name not in formats:
        found = f" but a {name}" if isinstance(name, str) else ""
        raise CudabuildError(f"{path} is not a {' or '.join(formats)}{found}", fix)
    written = document.get("version")
    if type(written) is not int or written < 1:
        raise CudabuildError(f"{path} has no valid format version", fix)
    if written > version:
        raise CudabuildError(
            f"{path} has the newer format version {written}; this cudabuild reads up to {version}",
            "upgrade cudabuild",
        )
    try:
        return msgspec.convert(document, formats[name])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise CudabuildError(f"{path} has the wrong shape: {error}", fix) from error


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _parse(path: Path, fix: str) -> Any:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise CudabuildError(f"{path} is larger than the limit of 1 GiB", fix)
    data = path.read_bytes()
    if not data.strip():
        raise CudabuildError(f"{path} is empty", fix)
    try:
        return json.loads(data, object_pairs_hook=_without_duplicate_keys)
    except RecursionError as error:
        raise CudabuildError(f"{path} is nested too deeply", fix) from error
    except ValueError as error:
        if data.startswith(b"<<<<<<<") or b"\n<<<<<<<" in data:
            raise CudabuildError(
                f"{path} still holds merge conflict markers", f"resolve the conflict, or {fix}"
            ) from error
        raise CudabuildError(f"{path} is cut off or is not valid JSON: {error}", fix) from error


def _without_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # A careless merge can repeat a key, and the second would silently erase the first.
    merged = dict(pairs)
    if len(merged) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(merged, key=keys.count)!r} appears twice")
    return merged
