import { Module, done } from "./trimtab.js";

const spec = { type: "object", required: ["text"], properties: { text: { type: "string" } } };

/** @type {import("./trimtab.js").Handler} */
export function reconcile(note, ctx) {
  const metadata = { name: note.metadata.name };
  ctx.apply({ apiVersion: "v1", kind: "ConfigMap", metadata, data: { text: note.spec.text } });
  return done();
}

export default new Module("note", "0.1.0", [{ kind: "example.com/v1/Note", reconcile, spec, owns: ["v1/ConfigMap"] }]);
