"""Random refactorings of rows, with no compiler: none fails by itself, and none hides a slowdown."""

import random
import zlib
from dataclasses import dataclass, replace

import pytest
from support.rows import judge, row

from cudabuild.model.traits import Traits

WORDS = ["scan", "gemm", "norm", "sort", "blur", "pack", "fold", "hash", "rope", "mask", "gate"]
WORDS += ["clip", "pool", "swap", "trim", "warp", "zoom", "fill", "copy", "join", "rank", "tile"]
PLANTS = {
    "spill": lambda body: replace(body, spill=body.spill + 1001),
    "fp64": lambda body: None if body.fp64 else replace(body, fp64=True),
    "local-memory": lambda body: replace(body, local=body.local + 1024),
    "tensor-cores": lambda body: replace(body, mma=False) if body.mma else None,
    "stub": lambda body: Body(0, stub=True),
}


@dataclass(frozen=True)
class Body:
    code: int
    spill: int = 0
    local: int = 0
    fp64: bool = False
    mma: bool = False
    stub: bool = False


@dataclass
class Template:
    name: str
    source: str
    instances: dict  # from the arguments to the body
    scope: str = ""
    parameters: str = "float*, int"


class Package:
    def __init__(self, chance):
        self.chance, self.words = chance, chance.sample(WORDS, len(WORDS))
        self.archs = chance.sample(["sm_80", "sm_86", "sm_90a", "sm_120"], chance.randint(1, 2))
        self.templates = [self.template() for _ in range(chance.randint(1, 5))]
        self.sources = {template.source for template in self.templates}

    def template(self):
        chance = self.chance
        kinds = chance.choice([[()], [("float",), ("int",)], [("true",), ("false",)]])
        tiles = chance.choice([[()], [(64,)], [(32,), (512,)]])
        # The instances of one type or mode differ only in their spills.
        shapes = {kind: (chance.random() < 0.3, chance.random() < 0.4) for kind in kinds}
        local = chance.choice([0, 0, 64])
        instances = {
            (*kind, *tile): Body(
                chance.getrandbits(32),
                chance.choice([0, 0, chance.randrange(4, 999)]),
                local,
                *each,
            )
            for kind, each in shapes.items()
            for tile in tiles
        }
        return Template(self.words.pop(), f"{chance.choice('abc')}.cu", instances)

    def refactor(self):
        chance, template = self.chance, self.chance.choice(self.templates)
        instances = template.instances
        match chance.choice(
            ["scope", "suffix", "name", "move", "file", "signature"] * 2 + [*"tpian"] * 2
        ):
            case "scope":
                template.scope = f"{self.words.pop()}::{template.scope}"
            case "suffix":
                template.name += "_kernel"
            case "name":
                template.name = self.words.pop()
            case "move":
                template.source = f"{chance.choice('abcd')}.cu"
            case "file":
                old, new = template.source, f"{self.words.pop()}.cu"
                for each in self.templates:
                    each.source = new if each.source == old else each.source
            case "signature":
                template.parameters += ", bool"
            case "t":  # other tile sizes
                template.instances = {
                    tuple(3 * a if isinstance(a, int) and a > 9 else a for a in arguments): body
                    for arguments, body in instances.items()
                }
            case "p":  # a new template parameter; an accepted spill must not multiply
                spills = any(body.spill for body in instances.values())
                modes = chance.choice(
                    [[0], ["false"], ["long"]] if spills else [[0, 1], ["true", "false"]]
                )
                at = chance.randint(0, len(next(iter(instances))))
                template.instances = {
                    (*arguments[:at], mode, *arguments[at:]): body
                    for arguments, body in instances.items()
                    for mode in modes
                }
            case "i":  # one more instance
                arguments, body = chance.choice(list(instances.items()))
                larger = tuple(a + 1 if isinstance(a, int) and a > 9 else a for a in arguments)
                instances.setdefault(larger, replace(body, code=body.code + 1, spill=0))
            case "a":
                self.archs = list({*self.archs, chance.choice(["sm_89", "sm_100"])})
            case "n":
                self.archs = [
                    {"sm_90a": "sm_90", "sm_120": "sm_120a"}.get(a, a) for a in self.archs
                ]

    def plant(self, kind):
        """In every instance that can take it, or in one. False if none can."""
        template = self.chance.choice(self.templates)
        planted = {a: PLANTS[kind](body) for a, body in template.instances.items()}
        planted = {arguments: body for arguments, body in planted.items() if body}
        if planted and self.chance.random() < 0.7:
            planted = dict([self.chance.choice(list(planted.items()))])
        template.instances |= planted
        return bool(planted)

    def rows(self):
        return [
            row(
                f"{t.scope}{t.name}{f'<{listed}>' if listed else ''}({t.parameters})",
                body.spill,
                source=t.source,
                arch=arch,
                code_hash=f"{zlib.crc32(f'{body} {arch}'.encode()):x}",
                traits=Traits(
                    fp64_instructions=int(body.fp64),
                    local_bytes=body.local,
                    mma_instructions=int(body.mma),
                    stub=body.stub,
                ),
            )
            for t in self.templates
            for arguments, body in t.instances.items()
            for listed in [", ".join(map(str, arguments))]
            for arch in self.archs
        ]


def verdicts(seed, plant=None):
    """Against a baseline file and against a build, or None if the plant did not fit."""
    package = Package(random.Random(seed))
    before = package.rows()
    for _ in range(package.chance.randint(1, 3)):
        package.refactor()
    if plant and not package.plant(plant):
        return None
    after = package.rows()
    deleted = package.sources - {template.source for template in package.templates}
    return [judge(before, after, deleted=deleted, as_a_build=each) for each in (False, True)]


SEEDS = range(400)


def test_unchanged_code_passes_and_every_row_is_accounted_for():
    for seed in SEEDS:
        for verdict in verdicts(seed):
            assert verdict.exit_status == 0, (seed, verdict.findings)
            assert sum(verdict.account.values()) == len(verdict.report.rows)


@pytest.mark.parametrize("plant", PLANTS)
def test_a_planted_slowdown_never_passes(plant):
    planted = {seed: both for seed in SEEDS if (both := verdicts(seed, plant))}
    assert len(planted) > len(SEEDS) / 3
    for seed, both in planted.items():
        for verdict in both:
            assert any(plant in f.kind for f in verdict.of("failure")), (seed, verdict.findings)
