"""The traits of NVIDIA's and PyTorch's kernels are those in nvdisasm's listing."""

import random
import re
from collections import Counter

import msgspec
import pytest
from support.listings import counted, counts_in, opcodes, sections
from support.pytorch import SITE, with_torch

from cudabuild.analysis import completion
from cudabuild.analysis.binaries import containers, traits
from cudabuild.explain.machine_code import find_nvdisasm

pytestmark = pytest.mark.slow

# nvdisasm would take hours for all of them, so each arch of a library gives a sample.
BYTES_FOR_AN_ARCH, LARGEST_IMAGE = 4 << 20, 4 << 20
COST_OF_A_START = 1 << 19  # nvdisasm could read as many bytes in that time


def sample(library):
    file, taken = containers.mapped(library), Counter()
    with containers.contents_of(library) as contents:
        images = [
            i for unit in contents.units() for i in unit.fatbin.images if i.kind == "machine code"
        ]
    chance = random.Random(0)
    # Each instruction is about as likely to be drawn, so large images tend to come first.
    for image in sorted(images, key=lambda image: chance.expovariate(image.whole_bytes)):
        if taken[image.arch] < BYTES_FOR_AN_ARCH and image.whole_bytes < LARGEST_IMAGE:
            taken[image.arch] += image.whole_bytes + COST_OF_A_START
            yield from (code for _, code in completion.cubins_in([image], file) if code.arch >= 75)


@pytest.mark.parametrize(
    "name",
    [
        "libtorch_cuda",
        "libcublas",
        "libcublasLt",
        "libcudnn_adv",
        "libcudnn_engines_precompiled",
        "libcusolver",
        "libcusparse",
        "libcusparseLt",
    ],
)
def test_counts_and_spills_equal_nvdisasms(project, name):
    with_torch(project)
    (library,) = SITE.glob(f"**/lib/{name}.so*")
    compared = 0
    for code in sample(library):
        (project.root / "k.cubin").write_bytes(code.elf.image)
        listings = sections(project.run(find_nvdisasm(), "-c", "k.cubin"))
        reader = traits.Reader(code)
        for routine in code.routines:
            where, own = (code.arch, routine.symbol.name), listings[routine.symbol.name]
            marks = {int(at, 16) for at in re.findall(r"/\*(\w+)\*/.*SpillRefill", own)}
            marked = {at for frame in code.frames_of(routine) for at in frame.marked}
            assert marked == marks, where
            reached = code.reached_from(routine)
            whole = "".join(listings[each.symbol.name] for each in reached)
            # A sine's instructions are left out on purpose. test_traits.py covers those.
            names = (name for each in reached for _, name in code.references(each))
            if routine.is_kernel and not any("__cudart_" in name for name in names):
                ours = msgspec.json.decode(msgspec.json.encode(reader.traits(routine)))
                assert counts_in(ours) == counted(whole), where
                compared += opcodes(whole).total()
    print(f"{name}: {compared:,} instructions")
    assert compared > 100_000
