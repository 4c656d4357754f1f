"""Runs clang-tidy in parallel, except on sources that it has already found clean.

A clean result is remembered under a hash of all that it depends on: the tool, its configuration,
the compile command and every file that the source includes. Paths are hashed without the
checkout's folder, so a fresh clone elsewhere gets the same hashes.

A .cu file is checked as the C++ that the tests' emulator makes of it.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GCC_ONLY = r" --param[ =]\S+"


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def write_clang_database(build: Path) -> tuple[Path, set[Path]]:
    """Copies the commands that Clang understands. Also returns the sources that nvcc compiles."""
    entries, for_nvcc = [], set()
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if " -x cu " in entry["command"]:
            for_nvcc.add(Path(entry["file"]).resolve())
        else:
            entries.append({**entry, "command": re.sub(GCC_ONLY, "", entry["command"])})
    database = build / "clang/compile_commands.json"
    database.parent.mkdir(exist_ok=True)
    database.write_text(json.dumps(entries))
    return database, for_nvcc


def read_commands(database: Path) -> dict[Path, list[str]]:
    """The words of each source's compile commands."""
    commands: dict[Path, list[str]] = defaultdict(list)
    for entry in json.loads(database.read_text()):
        commands[Path(entry["file"]).resolve()] += shlex.split(entry["command"])
    return commands


def scan_includes(scan_deps: str, database: Path, jobs: int) -> dict[Path, set[str]]:
    """The files that each source reads, itself included. One that does not scan is left out."""
    scan = run(scan_deps, f"--compilation-database={database}", "-j", str(jobs))
    print(scan.stderr, end="", file=sys.stderr)
    includes: dict[Path, set[str]] = defaultdict(set)
    for rule in scan.stdout.replace("\\\n", " ").splitlines():
        words = re.findall(r"(?:\\.|\S)+", rule.partition(": ")[2])
        paths = [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]
        if paths:
            includes[Path(paths[0]).resolve()].update(paths)
    return includes


def portable(text: str) -> str:
    return text.replace(str(ROOT), "")


@functools.cache
def fingerprint(path: str) -> str:
    return f"{portable(path)} {hashlib.sha256(Path(path).read_bytes()).hexdigest()}"


def result_key(version: str, command: list[str], files: set[str]) -> str:
    folders = {
        folder for file in files if file.startswith(str(ROOT)) for folder in Path(file).parents
    }
    configs = {str(config) for folder in folders if (config := folder / ".clang-tidy").exists()}
    parts = [version, *map(portable, command), *sorted(map(fingerprint, files | configs))]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="has compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True, help="keeps the clean results")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--clang-tidy", default="clang-tidy")
    parser.add_argument("--scan-deps", default="clang-scan-deps")
    parser.add_argument("--only-built", action="store_true", help="skip what the build leaves out")
    parser.add_argument("sources", type=Path, nargs="+")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    database, for_nvcc = write_clang_database(options.build)
    commands = read_commands(database)
    includes = scan_includes(options.scan_deps, database, options.jobs)
    # Other lines of the answer describe the host's processor.
    version = "".join(re.findall(r".*version.*", run(options.clang_tidy, "--version").stdout))

    # Any other source that is not in this build gets its neighbours' flags, and is checked always.
    sources = [
        source
        for source in map(Path.resolve, options.sources)
        if source in commands or not (options.only_built or source in for_nvcc)
    ]
    markers: dict[Path, Path] = {
        source: options.cache / result_key(version, commands[source], includes[source])
        for source in sources
        if source in includes
    }
    pending = [source for source in sources if not (source in markers and markers[source].exists())]
    print(f"{len(pending)} of {len(sources)} sources to check", flush=True)

    def check(source: Path) -> bool:
        result = run(options.clang_tidy, "--quiet", "-p", database.parent, source)
        if result.returncode != 0:
            print(result.stdout + result.stderr, end="", flush=True)
        elif source in markers:
            markers[source].touch()
        return result.returncode == 0

    options.cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        clean = list(pool.map(check, pending))
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
