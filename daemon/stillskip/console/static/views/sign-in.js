// Signs in with a name and a password, or with the token.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, form, input, submit } from "../lib/forms.js";

export function signIn(visit) {
  const name = input({ autocomplete: "username", autofocus: true });
  const password = input({ type: "password", autocomplete: "current-password", required: true });
  async function enter() {
    await send("POST", "/api/session", { name: name.value, password: password.value });
    const next = visit.query.next ?? "";
    location.replace(next.startsWith("#/") && !next.startsWith("#/sign-in") ? next : "#/");
  }
  return h(
    "section.card.narrow",
    h("h1", "Sign in"),
    visit.query.link === "expired" && h("p.error", "That link has been used, has expired, or is not this console's."),
    form(
      enter,
      field("Name", name, "Leave it empty to use the token."),
      field("Password or token", password),
      submit("Sign in"),
    ),
    h(
      "p.dim",
      "On the machine that runs it, ",
      h("code", "stillskip sign-in"),
      " prints a link that signs the owner in.",
    ),
  );
}
