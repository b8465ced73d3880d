from trimtab import Context, Controller, Module, Object, Outcome, done

SPEC = {"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}}}


def reconcile(note: Object, ctx: Context) -> Outcome:
    metadata = {"name": note["metadata"]["name"]}
    ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": note["spec"]["text"]}})
    return done()


module = Module("note", "0.1.0", Controller("example.com/v1/Note", reconcile, spec=SPEC, owns=["v1/ConfigMap"]))
