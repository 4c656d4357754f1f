"""Runs clang-tidy in parallel, except on sources that it has already found clean.

A clean result is remembered under a hash of all that it depends on: the tool, its configuration,
the compile command and every file that the source includes. Paths are hashed without the
checkout's folder, so a fresh clone elsewhere gets the same hashes.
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


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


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
    parser.add_argument("sources", type=Path, nargs="+")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    database = options.build / "compile_commands.json"
    commands = read_commands(database)
    includes = scan_includes(options.scan_deps, database, options.jobs)
    # Other lines of the answer describe the host's processor.
    version = "".join(re.findall(r".*version.*", run(options.clang_tidy, "--version").stdout))

    # A source that is not in this build gets its neighbours' flags, and is checked every time.
    sources = [source.resolve() for source in options.sources]
    markers: dict[Path, Path] = {
        source: options.cache / result_key(version, commands[source], includes[source])
        for source in sources
        if source in includes
    }
    pending = [source for source in sources if not (source in markers and markers[source].exists())]
    print(f"{len(pending)} of {len(sources)} sources to check", flush=True)

    def check(source: Path) -> bool:
        result = run(options.clang_tidy, "--quiet", "-p", options.build, source)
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
