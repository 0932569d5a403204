#!/usr/bin/env python3
"""Runs the tests of other people's crates under each instrument, and fails if a result changes.

Each crate gets only the allocator line, and a repair where a test fails now and then without a profiler.
Arguments are passed to Cargo.
"""
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "target/real_crates"
LINE = "\n#[cfg(test)]\n#[global_allocator]\nstatic STACKSPY: stackspy::Allocator = stackspy::Allocator::system();\n"
SECONDS_FOR_RUN = 300


@dataclass(frozen=True)
class Repair:
    file: str
    old: str
    new: str


@dataclass(frozen=True)
class Crate:
    name: str
    version: str
    # Which of the crate's own test programs to run; `lib` is its unit tests. Each costs a link.
    programs: tuple[str, ...]
    repairs: tuple[Repair, ...] = ()


# The tests of daemons read a file as soon as it exists, which can be before the daemon has written it.
WAIT_FOR_CONTENTS = Repair("tests/common/mod.rs", "if path.exists() {", "if path.metadata().is_ok_and(|file| file.len() > 0) {")

CRATES = [
    # A thread with a stack of 16 KiB, after many allocations.
    Crate("regex-syntax", "0.8.12", ("lib",)),
    # Coroutines, unwinding through them, and handlers for their overflows.
    Crate("corosensei", "0.3.4", ("lib",)),
    # Stacks that grow by a switch in assembly.
    Crate("stacker", "0.1.25", ("simple", "smoke")),
    # Forks, daemons, and children that count their descriptors.
    Crate("fork", "0.11.0", ("lib", "daemon_tests", "fd_tests", "fork_tests", "waitpid_tests"), (WAIT_FOR_CONTENTS,)),
    # Handlers, and processes that die of signals.
    Crate("signal-hook", "0.4.7", ("lib", "default", "iterator_wakeup", "shutdown")),
    # Thread pools, with stack overflows.
    Crate("rayon-core", "1.13.0", ("scope_join", "scoped_threadpool", "stack_overflow_crash")),
    # C code.
    Crate("lz4", "1.28.1", ("lib",)),
]

INSTRUMENTS = [
    {"STACKSPY": "alloc"},
    {"STACKSPY": "live"},
    {"STACKSPY": "cpu"},
    {"STACKSPY": "wall", "STACKSPY_PERF_EVENTS": "0"},
    {"STACKSPY": "live,cpu,trace", "STACKSPY_SAMPLE_EVERY": "4KiB", "STACKSPY_EVERY": "1s"},
]


def cargo(folder: Path, *arguments: str) -> str:
    command = ["cargo", *arguments, "--manifest-path", str(folder / "Cargo.toml")]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def fetch() -> dict[str, Path]:
    """The folder of each crate's sources, as Cargo has unpacked them."""
    wanted = FOLDER / "wanted"
    wanted.mkdir(parents=True)
    dependencies = "".join(f'{crate.name} = "={crate.version}"\n' for crate in CRATES)
    manifest = f'[package]\nname = "wanted"\nedition = "2024"\n[lib]\npath = "lib.rs"\n[workspace]\n[dependencies]\n{dependencies}'
    (wanted / "Cargo.toml").write_text(manifest)
    packages = json.loads(cargo(wanted, "metadata", "--format-version=1"))["packages"]
    return {package["name"]: Path(package["manifest_path"]).parent for package in packages}


def copy_with_line(crate: Crate, sources: Path) -> None:
    folder = shutil.copytree(sources, FOLDER / crate.name)
    for program in crate.programs:
        with open(folder / ("src/lib.rs" if program == "lib" else f"tests/{program}.rs"), "a") as source:
            source.write(LINE)
    for repair in crate.repairs:
        text = (folder / repair.file).read_text()
        assert repair.old in text, repair
        (folder / repair.file).write_text(text.replace(repair.old, repair.new))
    # What only the benchmarks need would take longer to build than all the rest.
    tables = re.split(r"(?m)^(?=\[)", (folder / "Cargo.toml").read_text())
    kept = [table for table in tables if not re.match(r"\[\[bench\]\]|\[profile|.*dependencies\.criterion", table)]
    # serde_json's comparisons with numbers would leave some types in rayon's tests ambiguous.
    dependency = f'\n[dev-dependencies.stackspy]\npath = "{ROOT}"\ndefault-features = false\n'
    (folder / "Cargo.toml").write_text("".join(kept) + dependency)


def build(arguments: list[str]) -> list[tuple[Crate, str, str]]:
    """Each test program with its crate and its name."""
    members = json.dumps([crate.name for crate in CRATES])
    (FOLDER / "Cargo.toml").write_text(f'[workspace]\nresolver = "3"\nmembers = {members}\nexclude = ["wanted"]\n')
    shutil.copy(ROOT / "Cargo.lock", FOLDER)
    targets = {"--lib" if name == "lib" else f"--test={name}" for crate in CRATES for name in crate.programs}
    output = cargo(FOLDER, "test", "--workspace", "--no-run", "--message-format=json-render-diagnostics", *targets, *arguments)
    programs = []
    for message in map(json.loads, output.splitlines()):
        if message.get("executable"):
            crate = next(crate for crate in CRATES if crate.name == Path(message["manifest_path"]).parent.name)
            name = message["target"]["name"] if message["target"]["kind"] == ["test"] else "lib"
            if name in crate.programs:
                programs.append((crate, name, message["executable"]))
    assert len(programs) == sum(len(crate.programs) for crate in CRATES), programs
    return programs


def run(crate: Crate, program: str, variables: dict[str, str]) -> tuple[int, list[str], str]:
    """The exit status, the result of each test, and all that was printed."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+", errors="replace") as printed:
        results, profiles = Path(scratch, "results"), Path(scratch, "profiles")
        profiles.mkdir()
        outputs = {"STACKSPY_OUTPUT": f"{profiles}/%k.folded"} if variables else {}
        status = subprocess.run(
            [program, "--test-threads=2", f"--logfile={results}"],
            cwd=FOLDER / crate.name,
            env=os.environ | variables | outputs | {"TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=printed,
            timeout=SECONDS_FOR_RUN,
        ).returncode
        printed.seek(0)
        assert not variables or any(profiles.glob("*.folded")), f"{program} was not profiled under {variables}"
        return status, sorted(results.read_text().splitlines()), printed.read()


def check(crate: Crate, name: str, program: str) -> bool:
    status, results, printed = run(crate, program, {})
    assert status == 0 and any(line.startswith("ok ") for line in results), printed
    for variables in INSTRUMENTS:
        profiled = run(crate, program, variables)
        if profiled[:2] != (status, results):
            print(f"{crate.name} {name} has other results under {variables}, and the status {profiled[0]}:\n{profiled[2]}")
            return False
    print(f"{crate.name} {name}: {len(results)} tests, the same under {len(INSTRUMENTS)} settings", flush=True)
    return True


def main() -> int:
    shutil.rmtree(FOLDER, ignore_errors=True)
    sources = fetch()
    for crate in CRATES:
        copy_with_line(crate, sources[crate.name])
    with ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(lambda program: check(*program), build(sys.argv[1:])))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
