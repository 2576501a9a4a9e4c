// The scripts of the HTML report share one global scope, so undefined, unused and duplicate names can only be detected
// across files. The processor below lints each script with all the others appended to it.
import { globSync, readFileSync } from "node:fs";
import path from "node:path";

import js from "@eslint/js";
import { defineConfig } from "eslint/config";

const SCRIPT_PATTERN = "hpsearch/reporting/html/*.js";
// An allowlist, because the full set of browser globals (name, top, status, event...) would hide undefined variables.
const ALLOWED_GLOBALS = [
  "atob",
  "Blob",
  "clearTimeout",
  "DecompressionStream",
  "document",
  "getComputedStyle",
  "location",
  "matchMedia",
  "navigator",
  "performance",
  "Plotly",
  "Response",
  "setTimeout",
  "window",
];

const lineCountsByPath = new Map();

const sharedScopeProcessor = {
  meta: { name: "shared-scope" },

  // `source` comes first, so that its line numbers are preserved.
  preprocess(source, scriptPath) {
    lineCountsByPath.set(scriptPath, source.split("\n").length);
    const otherSources = globSync(SCRIPT_PATTERN, { cwd: import.meta.dirname })
      .map((relativePath) => path.join(import.meta.dirname, relativePath))
      .filter((otherPath) => otherPath !== scriptPath)
      .map((otherPath) => readFileSync(otherPath, "utf8"));
    return [[source, ...otherSources].join("\n")];
  },

  // Discards the messages about the appended scripts, with two exceptions: a parse error, which suppresses all other
  // messages, and a name that two scripts declare, which is reported only at its second declaration.
  postprocess([messages], scriptPath) {
    return messages.flatMap((message) => {
      if (message.line <= lineCountsByPath.get(scriptPath)) return [message];
      if (!message.fatal && message.ruleId !== "no-redeclare") return [];
      return [{ ...message, line: 1, column: 1, message: `In another script: ${message.message}` }];
    });
  },
};

export default defineConfig({
  files: [SCRIPT_PATTERN],
  extends: [js.configs.recommended],
  processor: sharedScopeProcessor,
  languageOptions: {
    sourceType: "script",
    globals: Object.fromEntries(ALLOWED_GLOBALS.map((name) => [name, "readonly"])),
  },
  rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error" },
});
