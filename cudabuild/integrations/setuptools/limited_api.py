"""Keep a wheel's abi3 tag and the API that its modules use in step."""

import re
from typing import Any

from cudabuild._util.errors import CudabuildError
from cudabuild.engine.needs import oldest_python
from cudabuild.integrations.setuptools.extension import CudaExtension
from cudabuild.toolchain.compatibility import release_of


def limited_api_of(ext: CudaExtension, distribution: Any) -> str | None:
    """The oldest Python that the module must run on, if it is limited."""
    tagged = _tagged(distribution)
    asked: Any = ext.py_limited_api
    if not asked:
        if tagged and "bdist_wheel" in distribution.command_obj:
            raise CudabuildError(
                f"the wheel is tagged abi3, but the extension {ext.name} is for one Python only",
                "give it py_limited_api=True, or drop the option of bdist_wheel",
            )
        return None
    own = _version(asked) or _defined_by(ext)
    if own and tagged and release_of(own) > release_of(tagged):
        raise CudabuildError(
            f"the wheel is tagged for Python {tagged}, but the extension {ext.name} needs {own}",
            f"set py_limited_api of bdist_wheel to cp{own.replace('.', '')}, or drop it",
        )
    return own or tagged or oldest_python(ext.bindings)


def tag_the_wheel(distribution: Any) -> None:
    """Where every module is limited, and the project has not set the tag itself."""
    wheel, modules = distribution.command_obj.get("bdist_wheel"), distribution.ext_modules
    if not wheel or getattr(wheel, "py_limited_api", True):
        return
    if all(isinstance(ext, CudaExtension) and ext.py_limited_api for ext in modules):
        newest = max((limited_api_of(ext, distribution) or "" for ext in modules), key=release_of)
        wheel.py_limited_api = f"cp{newest.replace('.', '')}"


def _tagged(distribution: Any) -> str | None:
    wheel = distribution.command_obj.get("bdist_wheel")
    _, configured = distribution.get_option_dict("bdist_wheel").get("py_limited_api", ("", None))
    return _version(getattr(wheel, "py_limited_api", None) or configured)


def _version(text: object) -> str | None:
    match = re.fullmatch(r"(?:cp3|3\.)(\d+)", str(text))
    return f"3.{match[1]}" if match else None


def _defined_by(ext: CudaExtension) -> str | None:
    flags = [flag for each in ext.flags_by_language().values() for flag in each]
    words = [*flags, *ext.cxx_flags, *(f"-D{name}={value}" for name, value in ext.define_macros)]
    minors = re.findall(r"-DPy_LIMITED_API=0x0?3([0-9a-fA-F]{2})", " ".join(words))
    return f"3.{int(minors[-1], 16)}" if minors else None
