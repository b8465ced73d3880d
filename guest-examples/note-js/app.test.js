import assert from "node:assert/strict";
import { mock, test } from "node:test";

import { reconcile } from "./app.js";

test("the ConfigMap holds the text", () => {
  const apply = mock.fn();
  assert.equal(reconcile({ metadata: { name: "hello" }, spec: { text: "Hello" } }, { apply }).verdict, "done");
  assert.deepEqual(apply.mock.calls[0].arguments[0].data, { text: "Hello" });
});
