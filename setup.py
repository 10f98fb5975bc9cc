"""Compile the kernels and package the bundled scenarios. Metadata is in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

KERNEL_DIRECTORY = Path("ext/boundedbayes/_kernels")
SHARED_UTILITY_MODULE = "boundedbayes._kernels.common._cython_utility"
IS_CHECKED_BUILD = os.environ.get("BOUNDEDBAYES_CHECKED") == "1"
# Each process loads the Cython compiler, and Windows limits a process pool to 61.
MAX_CYTHON_PROCESSES = 8

# The two -fno flags let loops with a comparison or a square root vectorize; results are the same.
GCC_FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math"]
if IS_CHECKED_BUILD:
    GCC_FLAGS += ["-O1", "-g1"]  # with sanitizers, -O3 takes many minutes to compile

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": IS_CHECKED_BUILD,
    "initializedcheck": IS_CHECKED_BUILD,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "show_performance_hints": not IS_CHECKED_BUILD,  # it would report every bounds check
}


def create_extensions() -> list[Extension]:
    kernels = [
        Extension(
            ".".join(source.relative_to("ext").with_suffix("").parts),
            [source.as_posix()],
            include_dirs=[(KERNEL_DIRECTORY / "common").as_posix()],
            depends=[header.as_posix() for header in KERNEL_DIRECTORY.glob("*/*.h")],
            extra_compile_args=[] if sys.platform == "win32" else GCC_FLAGS,
        )
        for source in sorted(KERNEL_DIRECTORY.glob("*/*.pyx"))
    ]
    # Memoryview support is compiled once, in this module, instead of in every kernel.
    # `cythonize` generates its source, so the sdist does not need to include it.
    shared_source = Path("ext", *SHARED_UTILITY_MODULE.split(".")).with_suffix(".c")
    return [*kernels, Extension(SHARED_UTILITY_MODULE, [shared_source.as_posix()])]


# The guard is required: each worker process of `cythonize` imports the main module.
if __name__ == "__main__":
    cpu_count = os.process_cpu_count() or 1
    setup(
        packages=[*find_packages("src"), "boundedbayes.scenarios"],
        package_dir={"": "src", "boundedbayes.scenarios": "scenarios"},
        include_package_data=False,
        package_data={"": ["*.pyi", "*.yaml", "*.html", "*.css", "*.mplstyle", "py.typed"]},
        ext_modules=cythonize(
            create_extensions(),
            include_path=["ext"],
            shared_utility_qualified_name=SHARED_UTILITY_MODULE,
            compiler_directives=DIRECTIVES,
            build_dir="build/checked" if IS_CHECKED_BUILD else "build/cython",
            nthreads=min(cpu_count, MAX_CYTHON_PROCESSES),
        ),
        options={"build_ext": {"parallel": cpu_count}},
    )
