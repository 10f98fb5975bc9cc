"""Write every recording under tests/release. Run it with release 0.2.0 (commit f307f2a) installed.

    PYTHONPATH=tests python -m release.record [SECTION ...]

With no SECTION, all are written. Never run it with later code to make a test pass: the recordings
are the reference for that code. The exception is `seeded/network_scale_free_sequential`, recorded
with 0.3.0, because the graph of 0.2.0 had too few edges.
"""

import argparse
import ast
import json
import re
import shutil
import subprocess
from pathlib import PurePosixPath

from release.cases import SEEDED_CASES, run_scenario
from release.directory_cases import DIRECTORY_CASES, FORMAT_1_DIRECTORY
from release.fit_cases import (
    CLOSED_FORM_CASES,
    ITERATIVE_CASES,
    analyse_confidence,
    get_confidence_tables,
)
from release.snapshots import RELEASE_DIRECTORY, encode_table, encode_tables, write_snapshot

import boundedbayes as bb
from boundedbayes.scenario import bundled

RELEASE_VERSION = "0.2.0"
RELEASE_COMMIT = "f307f2a"


def record_seeded_outputs():
    for name, case in SEEDED_CASES.items():
        write_snapshot(f"seeded/{name}", encode_tables(case.compute_tables()))


def record_fit_estimates():
    for name, compute_tables in (ITERATIVE_CASES | CLOSED_FORM_CASES).items():
        write_snapshot(f"fits/{name}", encode_tables(compute_tables()))


def recreate_directory(directory):
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir()


def record_directories():
    """Write format-1, without the large `report.html` files, and snapshots of what it loads as."""
    recreate_directory(FORMAT_1_DIRECTORY)
    for name, case in DIRECTORY_CASES.items():
        directory = FORMAT_1_DIRECTORY / name
        case.write_directory(directory)
        (directory / "report.html").unlink()
        loaded = bb.load(directory)
        snapshot = {
            "tables": encode_tables(case.get_tables(loaded)),
            "attributes": case.get_attributes(loaded),
            "repr": repr(loaded),
        }
        if case.class_name in ("Result", "Fit"):
            snapshot["simulated_agents"] = encode_table(run_scenario(loaded.scenario).agents)
        write_snapshot(f"loaded/{name}", snapshot)

    # The release cannot load this kind, so the snapshot is of the analysis that was saved.
    analysis = analyse_confidence()
    (analysis.save(FORMAT_1_DIRECTORY / "confidence") / "report.html").unlink()
    snapshot = {
        "tables": encode_tables(get_confidence_tables(analysis)),
        "attributes": {"noise": analysis.noise},
        "repr": repr(analysis),
    }
    write_snapshot("loaded/confidence", snapshot)


def run_git(*arguments):
    root = RELEASE_DIRECTORY.parents[1]
    return subprocess.check_output(["git", *arguments], cwd=root, encoding="utf-8")


def read_release_file(path):
    return run_git("show", f"{RELEASE_COMMIT}:{path}")


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)


def parse_signature(text):
    """Parameter names by kind, and the `repr` of each default that is a literal."""
    arguments = ast.parse(f"def function{text}: ...").body[0].args
    positional = [argument.arg for argument in arguments.args]
    keyword_only = [argument.arg for argument in arguments.kwonlyargs]
    defaults = [
        *zip(reversed(positional), reversed(arguments.defaults), strict=False),
        *zip(keyword_only, arguments.kw_defaults, strict=True),
    ]
    return {
        "positional": positional,
        "keyword_only": keyword_only,
        "defaults": {
            name: ast.unparse(node)
            for name, node in defaults
            if isinstance(node, ast.Constant | ast.Tuple)
        },
    }


def parse_api_members(page):
    members, owner = {}, ""
    for indent, name, signature in re.findall(r"^( *)- `([\w.]+)(\(.*?\))?`", page, re.M):
        owner = owner if indent else name
        members[owner + name if indent else name] = (
            parse_signature(signature) if signature else None
        )
    return members


def parse_constructor_keys(page):
    keys = {}
    for section in page.split("\n## ")[1:]:
        name = re.search(r"^`bb\.(\w+)`", section, re.M)[1]
        keys[name] = re.findall(r"^\| `(\w+)`", section, re.M)
    keys["Learner"] += keys["Parameters"]
    keys["Cohort"] += keys["Learner"]
    return keys


def record_manual():
    """Write the examples as `.txt` files, which linters and formatters skip."""
    files = {}
    for path in run_git("ls-tree", "-r", "--name-only", RELEASE_COMMIT).splitlines():
        stem = PurePosixPath(path).stem
        if re.fullmatch(r"scenarios/scripting/\w+\.py", path):
            files[f"script-{stem}.py.txt"] = read_release_file(path)
        elif re.fullmatch(r"README\.md|docs/[\w-]+\.md", path):
            page = read_release_file(path)
            if blocks := find_code_blocks(page, "python"):
                files[f"page-{stem}.py.txt"] = "\n".join(blocks)
            for number, block in enumerate(find_code_blocks(page, "yaml"), start=1):
                files[f"page-{stem}-{number}.yaml.txt"] = block
    api = {
        "members": parse_api_members(read_release_file("docs/api.md")),
        "constructors": parse_constructor_keys(read_release_file("docs/scenario.md")),
        "bundled": list(bundled()),
    }
    files["api.json"] = json.dumps(api, indent=1) + "\n"
    recreate_directory(RELEASE_DIRECTORY / "manual")
    for name, text in files.items():
        (RELEASE_DIRECTORY / "manual" / name).write_text(text, "utf-8")


RECORDERS = {
    "seeded": record_seeded_outputs,
    "fits": record_fit_estimates,
    "directories": record_directories,
    "manual": record_manual,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(RECORDERS))
    sections = parser.parse_args().sections or RECORDERS
    if bb.__version__ != RELEASE_VERSION:
        parser.error(f"boundedbayes {bb.__version__} is installed; expected {RELEASE_VERSION}")
    for section in sections:
        RECORDERS[section]()


if __name__ == "__main__":
    main()
