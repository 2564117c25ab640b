"""How much device code a build holds, and where."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from cudabuild.model.report import ArchSize, ImageSize, PartSize, Repeated, Report, Size
from cudabuild.toolchain.archs import arch_order

_WORTH_NAMING_BYTES = 1024  # CUB puts a tiny kernel into every file


def summed(images: Iterable[ImageSize]) -> list[ImageSize]:
    alike = defaultdict(list)
    for image in images:
        alike[arch_order(image.arch), image.kind].append(image)
    return [
        ImageSize(
            kind,
            arch,
            sum(i.bytes for i in each),
            sum(i.smallest_bytes for i in each),
            any(i.zstd for i in each),
        )
        for ((_, arch), kind), each in sorted(alike.items())
    ]


def size_of(report: Report) -> Size | None:
    images = summed(image for info in report.objects for image in info.images)
    if not images:
        return None
    by_source: Counter[str] = Counter()
    for info in report.objects:
        by_source[info.source or info.target or ""] += sum(image.bytes for image in info.images)
    by_family: Counter[str] = Counter()
    for row in report.rows:
        by_family[family_of(row.name)] += row.code_bytes or 0
    return Size(
        bytes=sum(image.bytes for image in images),
        compression_saves=sum(image.bytes - image.smallest_bytes for image in images),
        by_arch=[_of_arch(arch, images) for arch in dict.fromkeys(i.arch for i in images)],
        by_source=_largest_first(by_source),
        by_family=_largest_first(by_family),
        repeated=_repeated(report),
    )


def _repeated(report: Report) -> list[Repeated]:
    shipped = (k for k in report.kernels if k.code_hash and not k.discarded and not k.jit)
    alike = Counter((k.name, k.target, k.arch, k.code_hash, k.code_bytes or 0) for k in shipped)
    copies: Counter[tuple[str, str | None]] = Counter()
    wasted: Counter[tuple[str, str | None]] = Counter()
    for (name, target, _, _, size), number in alike.items():
        if number > 1:
            copies[name, target] = max(copies[name, target], number)
            wasted[name, target] += (number - 1) * size
    return [
        Repeated(*key, copies[key], size)
        for key, size in sorted(wasted.items(), key=lambda item: (-item[1], item[0][0]))
        if size >= _WORTH_NAMING_BYTES
    ]


def _of_arch(arch: str, images: list[ImageSize]) -> ArchSize:
    kinds = Counter({image.kind: image.bytes for image in images if image.arch == arch})
    return ArchSize(f"sm_{arch}", kinds.total(), kinds["machine code"], kinds["PTX"])


def family_of(name: str) -> str:
    """The name that all instances of a template, and all overloads, share."""
    return name.partition("<")[0].replace("(anonymous namespace)::", "").partition("(")[0]


def _largest_first(sizes: Counter[str]) -> list[PartSize]:
    ordered = sorted(sizes.items(), key=lambda item: (-item[1], item[0]))
    return [PartSize(name, size) for name, size in ordered if size]
