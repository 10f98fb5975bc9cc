"""Make the user's local modules importable on workers that do not share the client's disk."""

import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import NamedTuple

from boundedbayes.execution.code_references import is_user_module


class ModuleSource(NamedTuple):
    """The path of a module on the client, and the content of that file."""

    path: str
    content: bytes


def collect_module_sources() -> dict[str, ModuleSource]:
    """The imported user modules by name, except those of packages with compiled extensions."""
    sources, compiled_packages = {}, set()
    standard_library = sysconfig.get_path("stdlib")
    for name, module in sys.modules.copy().items():
        spec = getattr(module, "__spec__", None)
        if spec is None or spec.name != name or name == "__main__" or not is_user_module(name):
            continue
        if isinstance(spec.loader, ExtensionFileLoader):
            compiled_packages.add(name.partition(".")[0])
        elif spec.origin is None:  # a namespace package
            for directory in spec.submodule_search_locations or ():
                sources[name] = ModuleSource(str(Path(directory, "__init__.py")), b"")
        elif spec.origin.endswith(".py") and not spec.origin.startswith(standard_library):
            with suppress(OSError):  # deleted since its import, or in a zip archive
                sources[name] = ModuleSource(spec.origin, Path(spec.origin).read_bytes())
    return {
        name: source
        for name, source in sources.items()
        if name.partition(".")[0] not in compiled_packages
    }


def install_module_sources(sources: Mapping[str, ModuleSource]) -> None:
    """Make `sources` importable in this process, replacing the versions of an earlier study."""
    with _installation_lock:
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)
        if any(_finder.sources.get(name, source) != source for name, source in sources.items()):
            for name in _finder.sources:  # an unchanged module may refer to a changed one
                sys.modules.pop(name, None)
        _finder.sources.update(sources)


class _TransferredModuleLoader(SourceLoader):
    def __init__(self, source: ModuleSource) -> None:
        self._source = source

    def get_filename(self, fullname: str) -> str:
        return self._source.path

    def get_data(self, path: str) -> bytes:
        return self._source.content if path == self._source.path else Path(path).read_bytes()


class _TransferredModuleFinder(MetaPathFinder):
    def __init__(self) -> None:
        self.sources: dict[str, ModuleSource] = {}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (source := self.sources.get(fullname)) is None:
            return None
        # A worker's own copy supplies the location, because data files may be beside it.
        local_spec = PathFinder.find_spec(fullname, path)
        if local_spec and Path(local_spec.origin or "").name == Path(source.path).name:
            source = source._replace(path=str(local_spec.origin))
        loader = _TransferredModuleLoader(source)
        spec = ModuleSpec(fullname, loader, origin=source.path)
        spec.has_location = True
        if loader.is_package(fullname):
            spec.submodule_search_locations = [str(Path(source.path).parent)]
        return spec


_finder, _installation_lock = _TransferredModuleFinder(), Lock()
