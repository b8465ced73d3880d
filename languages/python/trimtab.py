"""Write a Trimtab controller in Python. Objects are dicts, and a kind is written like "apps/v1/Deployment".

Keyword options are the contract's, in its spelling: `ctx.list("v1/Pod", labelSelector="app=shop")`.
"""

from __future__ import annotations

import json
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Callable, Literal

Object = dict[str, Any]
Objects = list[Object]
Verdict = Literal["done", "waiting", "failed", "stalled"]

# The engine wakes the object when one of the first three is over; no retry mends the others.
_VERDICTS: Mapping[str, Verdict] = {
    "UnknownKind": "waiting",
    "NotSynced": "waiting",
    "Terminating": "waiting",
    "Invalid": "stalled",
    "AccessDenied": "stalled",
}


@dataclass(frozen=True)
class Outcome:
    """What `Ready` will say, and after how many seconds to run again even if nothing changes."""

    verdict: Verdict
    message: str = ""
    reason: str = ""
    after: float | None = None


def done(message: str = "", reason: str = "", after: float | None = None) -> Outcome:
    """Converged."""
    return Outcome("done", message, reason, after)


def waiting(message: str, reason: str = "", after: float | None = None) -> Outcome:
    """Not there yet. It runs again when something that it read changes."""
    return Outcome("waiting", message, reason, after)


def stalled(message: str, reason: str = "") -> Outcome:
    """An error that no retry can mend. For one that a retry can, raise an exception."""
    return Outcome("stalled", message, reason)


class HostError(Exception):
    """A call that failed, with the API server's reason or the engine's."""

    def __init__(self, code: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.code, self.reason = code, reason


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes


def _kind(kind: str) -> dict[str, str]:
    api_version, _, name = kind.rpartition("/")
    return {"apiVersion": api_version, "kind": name}


def _parsed(text: str) -> Object:
    parsed: Object = json.loads(text)
    return parsed


class Context:
    """A run's way to the cluster. A read subscribes; a namespace that is left out is the object's own."""

    def __init__(self, host: Any, facts: Object) -> None:
        self._host = host
        self.config: Object = facts["config"]
        self.attempt: int = facts["attempt"]
        self.dry_run: bool = facts["dryRun"]

    def get(self, kind: str, name: str, namespace: str | None = None, **options: Any) -> Object | None:
        found = self._call(self._host.objects.get, self._ref(kind, name, namespace), json.dumps(options))
        return None if found is None else _parsed(found)

    def list(self, kind: str, **options: Any) -> Objects:
        of = self._host.types.Kind(*_kind(kind).values())
        return [_parsed(found) for found in self._call(self._host.objects.list, of, json.dumps(options))]

    def children(self, *kinds: str) -> Objects:
        options = json.dumps({"kinds": [_kind(kind) for kind in kinds]})
        return [_parsed(found) for found in self._call(self._host.objects.children, options)]

    def apply(self, child: Object, **options: Any) -> Object:
        """Makes it a child of the reconciled object, and returns it as stored."""
        return _parsed(self._call(self._host.objects.apply, json.dumps(child), json.dumps(options)))

    def create(self, body: Object, **options: Any) -> Object:
        return _parsed(self._call(self._host.objects.create, json.dumps(body), json.dumps(options)))

    def patch(self, kind: str, name: str, merge: Object, namespace: str | None = None, **options: Any) -> Object:
        """Changes any object by a merge patch, without owning it."""
        objects, target = self._host.objects, self._ref(kind, name, namespace)
        return _parsed(
            self._call(objects.patch, target, objects.PatchType.MERGE, json.dumps(merge), json.dumps(options))
        )

    def delete(self, kind: str, name: str, namespace: str | None = None, **options: Any) -> bool:
        return bool(self._call(self._host.objects.delete, self._ref(kind, name, namespace), json.dumps(options)))

    def prune(self, **options: Any) -> None:
        """If this run ends done, deletes the children that it neither applied nor kept."""
        self._call(self._host.objects.prune, json.dumps(options))

    def keep(self, kind: str, name: str, namespace: str | None = None) -> None:
        self._call(self._host.objects.keep, self._ref(kind, name, namespace))

    def set_status(self, fields: Object) -> None:
        self._call(self._host.status.set, json.dumps(fields))

    def set_condition(self, name: str, holds: bool, reason: str, message: str = "") -> None:
        status = self._host.status
        self._call(
            status.set_condition, name, status.State.IS_TRUE if holds else status.State.IS_FALSE, reason, message
        )

    def emit(self, reason: str, message: str, warning: bool = False) -> None:
        events = self._host.events
        self._call(events.emit, events.Severity.WARNING if warning else events.Severity.NORMAL, reason, message, None)

    def send(self, method: str, url: str, headers: Mapping[str, str] | None = None, body: bytes = b"") -> Response:
        """Calls an origin in the WasmController's `spec.egress`."""
        reply = self._call(self._host.outbound.send, method, url, [*(headers or {}).items()], body, None)
        return Response(reply.status, dict(reply.headers), reply.body)

    def _ref(self, kind: str, name: str, namespace: str | None) -> Any:
        return self._host.types.ObjectRef(*_kind(kind).values(), namespace, name)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except self._host.Err as error:
            raise HostError(error.value.code, error.value.reason, error.value.message) from None


Handler = Callable[[Object, Context], Outcome]


@dataclass(frozen=True)
class Controller:
    """Calls `reconcile` for each object of `kind`. What it declares is what `trimtab install` grants."""

    kind: str
    reconcile: Handler
    spec: Object | None = None
    """The OpenAPI schema of `spec`. With it, the module brings a namespaced CRD and the engine keeps the status."""
    owns: Sequence[str] = ()
    reads: Sequence[str] = ()
    finalize: Handler | None = None
    plural: str = ""
    """The default is the kind in lower case, with an s."""

    @property
    def name(self) -> str:
        return _kind(self.kind)["kind"].lower()

    def entry(self) -> Object:
        owns, reads = ([_kind(kind) for kind in kinds] for kinds in (self.owns, self.reads))
        return {"for": _kind(self.kind), "owns": owns, "reads": reads, "finalizer": self.finalize is not None}

    def crd(self) -> Object:
        (group, version, kind), plural = self.kind.split("/"), self.plural or f"{self.name}s"
        status = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        schema = {"type": "object", "required": ["spec"], "properties": {"spec": self.spec, "status": status}}
        ready = '.status.conditions[?(@.type=="Ready")]'
        served = {
            "name": version,
            "served": True,
            "storage": True,
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": schema},
            "additionalPrinterColumns": [
                {"name": "Ready", "type": "string", "jsonPath": f"{ready}.status"},
                {"name": "Status", "type": "string", "jsonPath": f"{ready}.message"},
                {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
            ],
        }
        # Without this default, kstatus takes an object that no controller has seen for a finished one.
        status.update(default={"observedGeneration": -1}, properties={"observedGeneration": {"type": "integer"}})
        names = {"kind": kind, "plural": plural}
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [served]},
        }


class Module:
    """What app.py names `module`. `more` goes into the manifest as it is, such as `rules=[...]`."""

    def __init__(self, name: str, version: str, *controllers: Controller, **more: Any) -> None:
        self._controllers = {controller.name: controller for controller in controllers}
        self.manifest: Object = {
            "name": name,
            "version": version,
            "controllers": [controller.entry() for controller in controllers],
            "crds": [controller.crd() for controller in controllers if controller.spec is not None],
            **more,
        }

    def run(self, host: Any, subject: str, context: str, finalizing: bool) -> Outcome:
        facts = _parsed(context)
        controller = self._controllers[facts["controller"]]
        handler = controller.finalize if finalizing else controller.reconcile
        try:
            outcome = done() if handler is None else handler(_parsed(subject), Context(host, facts))
            if not isinstance(outcome, Outcome):
                raise TypeError("a reconciler must return done(), waiting() or stalled()")
        except HostError as error:
            return Outcome(_VERDICTS.get(error.reason, "failed"), str(error), error.reason)
        except Exception as error:
            traceback.print_exc()
            return Outcome("failed", f"{type(error).__name__}: {error}", "Exception")
        return outcome
