"""Fills .tools/bin with the programs that builds and tests need.

Each is the user's own if there is one. Otherwise it is installed into .tools/, which needs no root:
from conda-forge in the version that environment.yml gives, or from its makers' own package.
`trimtab` carries this script, and runs it in the user's cache folder.
"""

from __future__ import annotations

import asyncio
import fcntl
import hashlib
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"
BIN = TOOLS / "bin"
TARGET = "wasm32-unknown-unknown"
INSTALLER = "py-rattler==0.28.*"
GUEST_RUSTC = "guest-rustc"
PACKAGES = {
    GUEST_RUSTC: ["rust", f"rust-std-{TARGET}"],
    "etcd": ["etcd"],
    "kube-apiserver": ["kubernetes-server"],
    "kube-controller-manager": ["kubernetes-server"],
    "kubectl": ["kubernetes-client"],
    "kustomize": ["kustomize"],
    "oras": ["oras"],
    "cosign": ["cosign"],
    "cargo-deny": ["cargo-deny"],
}
COMPONENTIZE_PY = "componentize-py==0.25.*"
JCO = "@bytecodealliance/jco@1.42"


def users_rustc() -> Path | None:
    """The user's rustc, if it can build for WebAssembly."""
    rustc = shutil.which("rustc")
    if rustc is None:
        sys.exit("rustc is not on the PATH; install Rust 1.95 or later")
    libraries = subprocess.check_output([rustc, "--print", "target-libdir", "--target", TARGET], text=True)
    return Path(rustc) if Path(libraries.strip()).is_dir() else None


def users_program(name: str) -> Path | None:
    """Looks where envtest does, then on the PATH."""
    if name == GUEST_RUSTC:
        return users_rustc()
    named = os.environ.get("TEST_ASSET_" + name.upper().replace("-", "_"))
    folders = [os.environ.get("KUBEBUILDER_ASSETS", ""), *os.get_exec_path()]
    found = named or shutil.which(name, path=os.pathsep.join(f for f in folders if f and Path(f).resolve() != BIN))
    return Path(found).absolute() if found else None


def installed(what: str, name: str, install: Callable[[Path], object]) -> Path:
    """Returns the folder that `install` has filled, now or earlier."""
    prefix = TOOLS / f"{name}-{hashlib.sha256(what.encode()).hexdigest()[:8]}"
    finished = prefix / ".finished"
    if not finished.exists():
        print(f"Installing {what} into {TOOLS}", file=sys.stderr, flush=True)
        install(prefix)
        finished.touch()
    return prefix


def run(*command: str | Path) -> None:
    if shutil.which(command[0]) is None:
        sys.exit(f"{command[0]} is not on the PATH; install it")
    if subprocess.call(command, stdout=sys.stderr) != 0:
        sys.exit(f"{command[0]} failed; its messages are above")


def pip(requirement: str, folder: Path) -> None:
    options = ["--quiet", "--upgrade", "--disable-pip-version-check", "--no-warn-conflicts"]
    run(sys.executable, "-m", "pip", "install", *options, "--target", folder, requirement)


def install_program(name: str) -> list[str | Path]:
    """Returns the command that runs it."""
    if name == "componentize-py":
        prefix = installed(COMPONENTIZE_PY, name, lambda prefix: pip(COMPONENTIZE_PY, prefix))
        return ["env", f"PYTHONPATH={prefix}", prefix / "bin" / name]
    if name == "jco":
        prefix = installed(JCO, name, lambda prefix: run("npm", "install", "--loglevel=error", "--prefix", prefix, JCO))
        return [prefix / "node_modules" / ".bin" / name]
    pins = dict(re.findall(r"^\s*- ([\w-]+)=(\S+)", (ROOT / "environment.yml").read_text(), re.MULTILINE))
    specs = [f"{package}=={pins[package]}" for package in PACKAGES[name]]
    prefix = installed(" ".join(specs), PACKAGES[name][0], lambda prefix: asyncio.run(solve_and_install(specs, prefix)))
    return [prefix / "bin" / name.removeprefix("guest-")]


async def solve_and_install(specs: list[str], prefix: Path) -> None:
    library = TOOLS / f"installer-{sys.implementation.cache_tag}"
    if not library.exists():
        pip(INSTALLER, library)
    sys.path.insert(0, str(library))
    rattler = importlib.import_module("rattler")
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


def provide(name: str) -> None:
    own = users_program(name)
    command = shlex.join(map(str, [own] if own else install_program(name)))
    # A script and not a link, because rustup's proxies go by the name that they were called with.
    script = f'#!/bin/sh\nexec {command} "$@"\n'
    path = BIN / name
    if not path.exists() or path.read_text() != script:
        path.write_text(script)
        path.chmod(0o755)


def main() -> None:
    BIN.mkdir(parents=True, exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in sys.argv[1:] or [name for name in PACKAGES if name != "cargo-deny"]:
            provide(name)


if __name__ == "__main__":
    main()
    # The installer's threads can crash the interpreter as it winds down.
    sys.stderr.flush()
    os._exit(0)
