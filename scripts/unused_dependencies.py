"""Fails if a crate of the workspace has a dependency that none of its files names."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path

# kube's derive names these.
NAMED_BY_DERIVE = {"k8s_openapi", "kube", "schemars", "serde", "serde_json"}
LIBRARY_NAMES = {"rustls_webpki": "webpki"}


def main() -> None:
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"]))
    unused = []
    for package in metadata["packages"]:
        folders = {Path(target["src_path"]).parent for target in package["targets"]}
        source = "".join(file.read_text() for folder in folders for file in folder.rglob("*.rs"))
        derives = "CustomResource," in source or "#[path" in source
        for dependency in package["dependencies"]:
            name = dependency["name"].replace("-", "_")
            is_named = re.search(rf"\b{LIBRARY_NAMES.get(name, name)}(::|!|;)", source)
            picks_version = "latest" in dependency["features"]
            if not is_named and not picks_version and not (derives and name in NAMED_BY_DERIVE):
                unused.append(f"{package['name']} does not use {dependency['name']}")
    sys.exit("\n".join(unused) or None)


if __name__ == "__main__":
    main()
