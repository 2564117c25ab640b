"""Run commands in this process, and pack files as a wheel does."""

import json
import zipfile

from cudabuild.cli.main import main


def answer(project, *argv, status=0):
    """The JSON of a command. The working folder must be the project's."""
    path = project.root / "answer.out"
    assert main([*map(str, argv), "--format", "json", "-o", str(path)]) == status
    return json.loads(path.read_text())


def said(capsys, *argv, status=0):
    capsys.readouterr()
    ended, output = main(list(map(str, argv))), "".join(capsys.readouterr())
    assert ended == status, output
    return output


def wheel(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path
