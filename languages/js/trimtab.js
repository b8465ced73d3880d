// Write a Trimtab controller in JavaScript. A kind is written like "apps/v1/Deployment", and options
// are the contract's: `ctx.list("v1/Pod", { labelSelector: "app=shop" })`. Every call is synchronous.

/**
 * @typedef {Record<string, any>} Json
 * @typedef {"done" | "waiting" | "failed" | "stalled"} Verdict
 * @typedef {{ reason?: string, after?: number }} More `after` is in seconds.
 * @typedef {{ verdict: Verdict, message: string } & More} Outcome
 * @typedef {(object: Json, ctx: Context) => Outcome} Handler
 *
 * @typedef {object} Controller What it declares is what `trimtab install` grants.
 * @property {string} kind
 * @property {Handler} reconcile
 * @property {Json} [spec] The OpenAPI schema of `spec`. With it, the module brings a namespaced CRD.
 * @property {string[]} [owns]
 * @property {string[]} [reads]
 * @property {Handler} [finalize]
 * @property {string} [plural] The default is the kind in lower case, with an s.
 */

/** @type {(verdict: Verdict) => (message?: string, more?: More) => Outcome} */
const ending = (verdict) => (message = "", more = {}) => ({ verdict, message, ...more });

/** Converged. */
export const done = ending("done");
/** Not there yet. It runs again when something that it read changes. */
export const waiting = ending("waiting");
/** An error that no retry can mend. For one that a retry can, throw. */
export const stalled = ending("stalled");

/**
 * The engine wakes the object when one of the first three is over; no retry mends the others.
 * @type {Record<string, Verdict>}
 */
const VERDICTS = {
  UnknownKind: "waiting",
  NotSynced: "waiting",
  Terminating: "waiting",
  Invalid: "stalled",
  AccessDenied: "stalled",
};

/** A call that failed, with the API server's reason or the engine's. */
export class HostError extends Error {
  /** @param {{ code: number, reason: string, message: string }} status */
  constructor({ code, reason, message }) {
    super(message);
    this.code = code;
    this.reason = reason;
  }
}

/** @param {string} kind */
const split = (kind) => ({ apiVersion: kind.split("/").slice(0, -1).join("/"), kind: kind.replace(/.*\//, "") });

/** @type {(kind: string, name: string, namespace?: string) => Json} */
const reference = (kind, name, namespace) => ({ ...split(kind), name, namespace });

/** @type {(host: Function, ...given: any[]) => any} */
function call(host, ...given) {
  try {
    return host(...given);
  } catch (/** @type {any} */ error) {
    throw error.payload ? new HostError(error.payload) : error;
  }
}

const { parse, stringify } = JSON;

/** A run's way to the cluster. A read subscribes; a `namespace` that is left out is the object's own. */
export class Context {
  #host;

  /** @param {Json} host @param {Json} facts */
  constructor(host, facts) {
    this.#host = host;
    /** @type {Json} */
    this.config = facts.config;
    /** @type {number} */
    this.attempt = facts.attempt;
    /** @type {boolean} */
    this.dryRun = facts.dryRun;
  }

  /** @type {(kind: string, name: string, options?: Json) => Json | null} */
  get(kind, name, { namespace, ...options } = {}) {
    return parse(call(this.#host.objects.get, reference(kind, name, namespace), stringify(options)) ?? "null");
  }

  /** @type {(kind: string, options?: Json) => Json[]} */
  list(kind, options = {}) {
    return parse(`[${call(this.#host.objects.list, split(kind), stringify(options))}]`);
  }

  /** @type {(...kinds: string[]) => Json[]} */
  children(...kinds) {
    return parse(`[${call(this.#host.objects.children, stringify({ kinds: kinds.map(split) }))}]`);
  }

  /**
   * Makes it a child of the reconciled object, and returns it as stored.
   * @type {(child: Json, options?: Json) => Json}
   */
  apply(child, options = {}) {
    return parse(call(this.#host.objects.apply, stringify(child), stringify(options)));
  }

  /** @type {(body: Json, options?: Json) => Json} */
  create(body, options = {}) {
    return parse(call(this.#host.objects.create, stringify(body), stringify(options)));
  }

  /**
   * Changes any object by a merge patch, without owning it.
   * @type {(kind: string, name: string, merge: Json, options?: Json) => Json}
   */
  patch(kind, name, merge, { namespace, ...options } = {}) {
    const target = reference(kind, name, namespace);
    return parse(call(this.#host.objects.patch, target, "merge", stringify(merge), stringify(options)));
  }

  /** @type {(kind: string, name: string, options?: Json) => boolean} */
  delete(kind, name, { namespace, ...options } = {}) {
    return call(this.#host.objects.delete, reference(kind, name, namespace), stringify(options));
  }

  /**
   * If this run ends done, deletes the children that it neither applied nor kept.
   * @type {(options?: Json) => void}
   */
  prune(options = {}) {
    call(this.#host.objects.prune, stringify(options));
  }

  /** @type {(kind: string, name: string, namespace?: string) => void} */
  keep(kind, name, namespace) {
    call(this.#host.objects.keep, reference(kind, name, namespace));
  }

  /** @param {Json} fields */
  setStatus(fields) {
    call(this.#host.status.set, stringify(fields));
  }

  /** @type {(name: string, holds: boolean, reason: string, message?: string) => void} */
  setCondition(name, holds, reason, message = "") {
    call(this.#host.status.setCondition, name, holds ? "is-true" : "is-false", reason, message);
  }

  /** @type {(reason: string, message: string, options?: { warning?: boolean }) => void} */
  emit(reason, message, { warning = false } = {}) {
    call(this.#host.events.emit, warning ? "warning" : "normal", reason, message, undefined);
  }

  /**
   * Calls an origin in the WasmController's `spec.egress`.
   * @type {(method: string, url: string, more?: { headers?: Record<string, string>, body?: Uint8Array }) =>
   *   { status: number, headers: Record<string, string>, body: Uint8Array }}
   */
  send(method, url, { headers = {}, body = new Uint8Array() } = {}) {
    const reply = call(this.#host.outbound.send, method, url, Object.entries(headers), body, undefined);
    return { ...reply, headers: Object.fromEntries(reply.headers) };
  }
}

/** @param {Controller} controller */
function crd({ kind: whole, spec, plural }) {
  const [group, version, kind] = whole.split("/");
  const names = { kind, plural: plural ?? `${kind.toLowerCase()}s` };
  const status = {
    type: "object",
    "x-kubernetes-preserve-unknown-fields": true,
    properties: { observedGeneration: { type: "integer" } },
    // Without it, kstatus takes an object that no controller has seen for a finished one.
    default: { observedGeneration: -1 },
  };
  const ready = '.status.conditions[?(@.type=="Ready")]';
  const served = {
    name: version,
    served: true,
    storage: true,
    subresources: { status: {} },
    schema: { openAPIV3Schema: { type: "object", required: ["spec"], properties: { spec, status } } },
    additionalPrinterColumns: [
      { name: "Ready", type: "string", jsonPath: `${ready}.status` },
      { name: "Status", type: "string", jsonPath: `${ready}.message` },
      { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
    ],
  };
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${names.plural}.${group}` },
    spec: { group, scope: "Namespaced", names, versions: [served] },
  };
}

/** What app.js exports by default. */
export class Module {
  #controllers;

  /**
   * @param {string} name @param {string} version @param {Controller[]} controllers
   * @param {Json} more Goes into the manifest as it is, such as `rules`.
   */
  constructor(name, version, controllers, more = {}) {
    this.#controllers = Object.fromEntries(controllers.map((it) => [split(it.kind).kind.toLowerCase(), it]));
    const entries = controllers.map(({ kind, owns = [], reads = [], finalize }) => ({
      for: split(kind),
      owns: owns.map(split),
      reads: reads.map(split),
      finalizer: Boolean(finalize),
    }));
    this.manifest = { name, version, controllers: entries, crds: controllers.filter((it) => it.spec).map(crd), ...more };
  }

  /** @type {(host: Json, subject: string, context: string, step: "reconcile" | "finalize") => Outcome} */
  run(host, subject, context, step) {
    const facts = parse(context);
    const handler = this.#controllers[facts.controller][step] ?? (() => done());
    try {
      const outcome = handler(parse(subject), new Context(host, facts));
      if (!outcome?.verdict) {
        throw new TypeError("a reconciler must return done(), waiting() or stalled(), and not be async");
      }
      return outcome;
    } catch (/** @type {any} */ error) {
      if (error instanceof HostError) {
        return { verdict: VERDICTS[error.reason] ?? "failed", message: error.message, reason: error.reason };
      }
      console.error(`${error}\n${error?.stack ?? ""}`);
      return { verdict: "failed", message: String(error), reason: "Exception" };
    }
  }
}
