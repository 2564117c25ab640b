"""Match records with finished files by their code. Nothing here reads a file."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from cudabuild._util import files
from cudabuild.analysis.binaries.cubin import steady_name
from cudabuild.model.records import CODE_HASH, Block, Figures, Record
from cudabuild.records.manifest import FinishedFile

# In the names of the kernels that libcudadevrt adds to a device link.
DEVICE_RUNTIME = "cuda_device_runtime"


def code_key(figures: Figures) -> str | None:
    """The same for one arch of a compile and for that image in a file. None if it has no code."""
    # ptxas prints its helper routines as functions, while a cubin keeps them inside their callers.
    functions = (
        block
        for block in (*figures.functions, *figures.linked_functions)
        if CODE_HASH in block.fields and not block.mangled.startswith("__cuda_")
    )
    blocks = (*figures.kernels, *figures.linked, *functions)
    code = {_code_of(block) for block in blocks if DEVICE_RUNTIME not in block.mangled}
    return files.digest(figures.arch.rstrip("af"), sorted(code)) if code else None


def code_keys(record: Record) -> set[str]:
    return set(filter(None, map(code_key, record.figures)))


def hashes_of(record: Record) -> set[str]:
    """Of its output, and of its fatbin, which a link or an archive copies unchanged."""
    return {record.output_digest, record.fatbin} - {""}


def _code_of(block: Block) -> tuple[str, str]:
    return steady_name(block.mangled), str(block.fields.get(CODE_HASH) or block.fields)


class Holdings:
    """Which files hold the code of which record."""

    def __init__(self, listed: Iterable[FinishedFile], read: Mapping[str, Record]) -> None:
        self._by_hash: dict[str, set[str]] = defaultdict(set)
        self._by_code: dict[str, set[str]] = defaultdict(set)
        keys = {fatbin: code_keys(record) for fatbin, record in read.items()}
        for file in listed:
            for digest in (file.digest, *file.fatbins):
                self._by_hash[digest].add(file.path)
                for key in keys.get(digest, ()):
                    self._by_code[key].add(file.path)

    def of(self, *records: Record) -> set[str]:
        """The paths of the files that hold any of them."""
        paths: set[str] = set()
        for record in records:
            paths.update(*(self._by_hash.get(digest, ()) for digest in hashes_of(record)))
            if self._by_code:  # usually every fatbin had a record, and nothing was read
                paths.update(*(self._by_code.get(key, ()) for key in code_keys(record)))
        return paths
