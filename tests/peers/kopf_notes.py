"""The Note controller in Kopf. It talks to the API server with aiohttp, which Kopf has loaded anyway."""

from __future__ import annotations

import json
import os
import ssl
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import aiohttp
import kopf

NOTES = ("example.com", "v1", "notes")
KUBECONFIG = json.loads(Path(os.environ["KUBECONFIG"]).read_text())


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, memo: kopf.Memo, **_: Any) -> None:
    settings.posting.enabled = False
    settings.queueing.worker_limit = 8
    # A worker keeps its place while it idles, which by default is for 5 s after each object.
    settings.queueing.idle_timeout = 0.01
    cluster, token = KUBECONFIG["clusters"][0]["cluster"], KUBECONFIG["users"][0]["user"]["token"]
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster["certificate-authority"]))
    headers = {"authorization": f"Bearer {token}", "content-type": "application/apply-patch+yaml"}
    memo.session = aiohttp.ClientSession(cluster["server"], connector=connector, headers=headers, raise_for_status=True)


@kopf.on.create(*NOTES)
@kopf.on.update(*NOTES)
async def reconcile(body: kopf.Body, patch: kopf.Patch, memo: kopf.Memo, **_: Any) -> None:
    name, generation = body.metadata.name, body.metadata["generation"]
    child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"text": body.spec["text"]}}
    kopf.append_owner_reference(child, body)
    path = f"/api/v1/namespaces/{body.metadata.namespace}/configmaps/{name}?fieldManager=peer&force=true"
    async with memo.session.patch(path, data=json.dumps(child)) as reply:
        await reply.read()
    now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    ready = {"type": "Ready", "status": "True", "reason": "Succeeded", "lastTransitionTime": now}
    patch.status.update(observedGeneration=generation, conditions=[ready])
