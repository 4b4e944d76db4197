// The fields that only some cameras need, for the forms that add and change one.

import { h } from "../lib/dom.js";
import { field, input, listOf, select } from "../lib/forms.js";

export const yesOrNo = (yes, no, chosen = true) =>
  select(
    [
      [true, yes],
      [false, no],
    ],
    chosen,
  );

/** What a named control holds, as the API takes it. */
export function settingIn({ name, type, value }) {
  if (name === "tags") return listOf(value);
  if (type === "number") return value === "" ? null : Number(value);
  if (type === "select-one" && /^(true|false|\d+)$/.test(value)) return JSON.parse(value);
  return name === "password" ? value : value.trim();
}

export const connectionControls = () => ({
  token: input({ type: "password", autocomplete: "new-password" }),
  timeout: input({ type: "number", min: 0.5, max: 300, step: "any", placeholder: "5" }),
  tls_verify: yesOrNo("Must be trusted", "Any is taken"),
  tls_legacy: yesOrNo("Allowed", "Refused", false),
});

export function connectionFields({ token, timeout, tls_verify, tls_legacy }) {
  const fields = h(
    "div.fields",
    field("Bearer token", token, "For an HTTP or WHEP source."),
    field("Timeout, in seconds", timeout, "Starting may take four times as long."),
    field("Certificate", tls_verify),
    field("Old TLS ciphers", tls_legacy),
  );
  return h("details", h("summary", "Token, timeout and TLS"), fields);
}

/** The server speaks of settings by their names in a file. */
export function inTheFormsWords(error) {
  error.message = error.message
    .replace("(see ca_file and tls_verify)", '(to take it anyway, set Certificate to "Any is taken")')
    .replace("tls_legacy = true", 'setting Old TLS ciphers to "Allowed"');
  throw error;
}
