"""`cudabuild new`."""

from pathlib import Path

from cudabuild.cli import arguments
from cudabuild.console import messages
from cudabuild.new import origin
from cudabuild.new.project import package_name, project_files, write_project


def main(argv: list[str]) -> int:
    parser = arguments.parser_for("new")
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="its name is the package's")
    parser.add_argument("--cmake", action="store_true", help="build with CMake, not setuptools")
    parser.add_argument("--torch", action="store_true", help="build against PyTorch")
    arguments.add_origin(parser)
    args = arguments.parse(parser, argv)
    url = origin.pinned_url(args.origin)
    texts = project_files(package_name(args.folder), url, cmake=args.cmake, torch=args.torch)
    write_project(args.folder, texts)
    print(*(f"wrote {args.folder / name}" for name in texts), sep="\n")
    print("README.md has the commands to install it, test it and accept its first baseline.")
    messages.warn(origin.caveats(url))
    return 0
