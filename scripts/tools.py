"""Fills .tools/bin with the programs that builds and tests need.

Each is the user's own if there is one. Otherwise the version in environment.yml is installed from
conda-forge into .tools/, which needs no root.
"""

from __future__ import annotations

import asyncio
import hashlib
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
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
}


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


def install(packages: list[str]) -> Path:
    """Returns a prefix with the pinned versions of the packages."""
    pins = dict(re.findall(r"^\s*- ([\w-]+)=(\S+)", (ROOT / "environment.yml").read_text(), re.MULTILINE))
    specs = [f"{package}=={pins[package]}" for package in packages]
    prefix = TOOLS / f"{packages[0]}-{hashlib.sha256(' '.join(specs).encode()).hexdigest()[:8]}"
    finished = prefix / ".finished"
    if not finished.exists():
        print(f"Installing {', '.join(specs)} from conda-forge", file=sys.stderr, flush=True)
        asyncio.run(solve_and_install(specs, prefix))
        finished.touch()
    return prefix


async def solve_and_install(specs: list[str], prefix: Path) -> None:
    library = TOOLS / f"installer-{sys.implementation.cache_tag}"
    if not library.exists():
        subprocess.check_call([sys.executable, "-m", "pip", "install", "--quiet", "--target", library, INSTALLER])
    sys.path.insert(0, str(library))
    rattler = importlib.import_module("rattler")
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


def provide(name: str) -> None:
    program = users_program(name) or install(PACKAGES[name]) / "bin" / name.removeprefix("guest-")
    # A script and not a link, because rustup's proxies go by the name that they were called with.
    script = f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n'
    path = BIN / name
    if not path.exists() or path.read_text() != script:
        path.write_text(script)
        path.chmod(0o755)


def main() -> None:
    BIN.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or PACKAGES:
        provide(name)


if __name__ == "__main__":
    main()
    # The installer's threads can crash the interpreter as it winds down.
    sys.stderr.flush()
    os._exit(0)
