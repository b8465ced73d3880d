// What `trimtab build` puts in a project's target folder and gives jco: the contract's exports.

import * as events from "trimtab:controller/events@0.1.0";
import * as objects from "trimtab:controller/objects@0.1.0";
import * as outbound from "trimtab:controller/outbound@0.1.0";
import * as status from "trimtab:controller/status@0.1.0";

import app from "../app.js";

/** @param {"reconcile" | "finalize"} step */
const serve = (step) => (/** @type {string} */ subject, /** @type {string} */ context) => {
  const { verdict, message, reason = "", after } = app.run({ events, objects, outbound, status }, subject, context, step);
  const afterMs = after === undefined ? undefined : BigInt(Math.max(0, Math.round(after * 1000)));
  return { tag: verdict, val: { reason, message, afterMs } };
};

export const reconciler = {
  describe: () => JSON.stringify(app.manifest),
  reconcile: serve("reconcile"),
  finalize: serve("finalize"),
};
