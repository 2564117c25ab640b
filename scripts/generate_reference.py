#!/usr/bin/env python3
"""Write the schemas, the CI recipes, and the tables of settings.md and troubleshooting.md.

With --check, only list the files that are out of date.
"""

import json
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

import msgspec

from cudabuild.diagnosis.table import SECTIONS, diagnose, plain
from cudabuild.gate.baseline import BaselineFile
from cudabuild.model.report import Report
from cudabuild.new.jobs import gate_job
from cudabuild.new.requirements import Requirements
from cudabuild.settings.model import Settings

DOCS = Path(__file__).resolve().parent.parent / "docs"
LOGS = DOCS.parent / "tests/data/failures"
ORIGIN = "file:///path/to/cudabuild"
MARK = "<!-- The rest is written by scripts/generate_reference.py. -->\n"
TABLES = {
    "Settings": "`[tool.cudabuild]`",
    "Extension": "`[[tool.cudabuild.extensions]]`",
    "Limit": "`[[tool.cudabuild.limits]]`",
    "Rules": "`rules`",
}


def schema_of(model: type) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(model)}


def settings_tables() -> str:
    lines = []
    for name, title in TABLES.items():
        table = schema_of(Settings)["$defs"][name]
        lines += ["", f"## {title}", "", "| key | default | meaning |", "| --- | --- | --- |"]
        for key, field in table["properties"].items():
            default = field.get("default")
            shown = (
                ""
                if default is None or isinstance(default, list | dict)
                else f"`{json.dumps(default)}`"
            )
            required = key in table.get("required", ())
            lines.append(
                f"| `{key}` | {'required' if required else shown} | {field['description']} |"
            )
    return "\n".join(lines) + "\n"


def failures() -> str:
    """Each recogniser, with what it says about its recorded log."""
    lines = []
    for title, recognisers in SECTIONS.items():
        lines += ["", f"## {title}"]
        for recogniser in recognisers:
            log = plain((LOGS / f"{recogniser.name}.log").read_text())
            found = re.search(recogniser.pattern, log, re.MULTILINE)
            assert found, f"{recogniser.name} does not recognise its log"
            start, end = log.rfind("\n", 0, found.start() + 1) + 1, log.index("\n", found.end() - 1)
            said = [line for line in log[start:end].split("\n") if line.strip()]
            lines += ["", f"### {recogniser.title}", "", "```text", *said, ""]
            for line in f"cudabuild: error: {diagnose(log)}".split("\n"):
                lines += textwrap.wrap(line, 100, subsequent_indent="    ", break_on_hyphens=False)
            lines.append("```")
    return "\n".join(lines) + "\n"


def main() -> int:
    models = {"settings": Settings, "report": Report, "baseline": BaselineFile}
    wanted = {
        DOCS / f"schemas/{name}.schema.json": json.dumps(schema_of(model), indent=1) + "\n"
        for name, model in models.items()
    }
    for name, text in (("settings", settings_tables()), ("troubleshooting", failures())):
        page = DOCS / f"{name}.md"
        wanted[page] = page.read_text().partition(MARK)[0] + MARK + text
    toolkit = "cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.*"
    plain = Requirements([], [toolkit, "ninja", "setuptools>=77"])
    wanted |= {
        DOCS / "ci/github-actions.yml": gate_job(plain, ORIGIN),
        DOCS / "ci/github-actions-torch.yml": gate_job(
            plain._replace(torch=["torch==2.14.*"]), ORIGIN
        ),
        DOCS / "ci/gitlab-ci.yml": gate_job(plain, ORIGIN, gitlab=True),
    }
    outdated = [
        path for path, text in wanted.items() if not path.exists() or path.read_text() != text
    ]
    for path in outdated:
        print(path)
        if "--check" not in sys.argv:
            path.write_text(wanted[path])
    return int("--check" in sys.argv and bool(outdated))


if __name__ == "__main__":
    sys.exit(main())
