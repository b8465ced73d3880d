"""What `trimtab build` gives componentize-py: the contract's exports, served by `module` in app.py."""

from __future__ import annotations

import json
import random
from types import SimpleNamespace
from typing import Any

from app import module
from componentize_py_types import Err
from wit_world.imports import events, objects, outbound, status, types

HOST = SimpleNamespace(events=events, objects=objects, outbound=outbound, status=status, types=types, Err=Err)


def run(subject: str, context: str, finalizing: bool) -> Any:
    # Every instance starts from one snapshot, the generator's state included.
    random.seed()
    outcome = module.run(HOST, subject, context, finalizing)
    after_ms = None if outcome.after is None else max(0, int(outcome.after * 1000))
    progress = types.Progress(outcome.reason, outcome.message, after_ms, None)
    return getattr(types, f"Outcome_{outcome.verdict.title()}")(progress)


class Reconciler:
    def describe(self, context: str) -> str:
        return json.dumps(module.manifest)

    def reconcile(self, subject: str, context: str) -> Any:
        return run(subject, context, finalizing=False)

    def finalize(self, subject: str, context: str) -> Any:
        return run(subject, context, finalizing=True)
