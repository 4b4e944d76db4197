// Fields, buttons that wait for the server, and questions before what cannot be taken back.

import { h, say } from "./dom.js";

const toastLine = document.getElementById("toast");
let toastTimer;

export function toast(text, failed = false) {
  toastLine.classList.toggle("bad", failed);
  say(toastLine, text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => say(toastLine, null), failed ? 12000 : 4000);
}

/** A busy button keeps the keyboard's focus, which a disabled one would lose. */
async function whileBusy(button, work, failed) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") failed(error.message);
    if (error.constructor === TypeError) reportError(error);
  } finally {
    button.ariaBusy = null;
  }
}

/** The second click of a double one is passed over: another button may have taken this one's place. */
export function action(title, work, kind = "plain") {
  const onclick = ({ detail }) => detail < 2 && whileBusy(button, work, (text) => toast(`Not done: ${text}`, true));
  const button = h(`button.${kind}`, { type: "button", onclick }, title);
  return button;
}

export const submit = (title, kind = "primary", value = null) => h(`button.${kind}`, { type: "submit", value }, title);

/** `work` gets the value of the button that was pressed. A refusal is shown at the end of the form. */
export function form(work, ...children) {
  const refusal = h("p.refusal", { role: "alert", hidden: true });
  const onsubmit = (event) => {
    event.preventDefault();
    say(refusal, null);
    const button = event.submitter ?? event.target.querySelector("[type=submit]");
    whileBusy(
      button,
      () => work(button.value),
      (text) => say(refusal, text[0].toUpperCase() + text.slice(1)),
    );
  };
  return h("form", { onsubmit }, children, refusal);
}

export function field(title, control, hint) {
  return h("div.field", h("label", h("span", title), control), hint && h("small", hint));
}

export const input = (attributes) => h("input", { autocomplete: "off", autocapitalize: "off", ...attributes });

export const labelled = (title, control) => h("label.labelled", control, title);

/** From pairs of a value and its title. */
export function select(pairs, chosen, attributes = {}) {
  const options = pairs.map(([value, title]) =>
    h("option", { value, selected: String(value) === String(chosen) }, title),
  );
  return h("select", attributes, options);
}

export const linesOf = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

export function confirmed(question, verb) {
  const buttons = [h("button", { value: "", autofocus: true }, "Cancel"), h("button.danger", { value: "yes" }, verb)];
  const dialog = h("dialog", h("form", { method: "dialog" }, h("p", question), h("div.row.end", buttons)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export function debounced(work) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, 200);
  };
}
