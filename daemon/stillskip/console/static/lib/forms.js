// Fields, buttons that wait for the server, and questions before what cannot be taken back.

import { h, say } from "./dom.js";
import { capitalised, sentence } from "./format.js";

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
    if (error.name !== "AbortError") failed(error);
    if (error.constructor === TypeError) reportError(error);
  } finally {
    button.ariaBusy = null;
  }
}

/** The second click of a double one is passed over: another button may have taken this one's place. */
export function action(title, work, kind = "plain") {
  const onclick = ({ detail }) =>
    detail < 2 && whileBusy(button, work, (error) => toast(`Not done: ${error.message}`, true));
  const button = h(`button.${kind}`, { type: "button", onclick }, title);
  return button;
}

export const submit = (title, kind = "primary", value = null) => h(`button.${kind}`, { type: "submit", value }, title);

export const reveal = (element) => element.scrollIntoView({ block: "nearest" });

/** Beside the field whose control has the name of the setting that is wrong, or else at the end of the form. */
function showRefusal(root, line, error) {
  const control = root.querySelector(`.field [name="${CSS.escape(error.setting ?? "")}"]`);
  const own = control?.closest(".field");
  (own || root).append(line);
  say(line, own ? `${own.querySelector("span").textContent}: ${error.problem}` : capitalised(error.message));
  if (own) {
    control.closest("details")?.setAttribute("open", "");
    control.ariaInvalid = "true";
    control.focus({ preventScroll: true });
  }
  (own || line).scrollIntoView({ block: "center" });
}

/** `work` gets the value of the button that was pressed. */
export function form(work, ...children) {
  const refusal = h("p.refusal", { role: "alert", hidden: true });
  function clear() {
    say(refusal, null);
    for (const control of root.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
  }
  const onsubmit = (event) => {
    event.preventDefault();
    clear();
    const button = event.submitter ?? root.querySelector("[type=submit]");
    whileBusy(
      button,
      () => work(button.value),
      (error) => showRefusal(root, refusal, error),
    );
  };
  const root = h("form", { onsubmit, oninput: ({ target }) => target.ariaInvalid && clear() }, children, refusal);
  return root;
}

/** Says so if the view is left while `isUnsaved()`. `what` names the form's subject. */
export function tellOfLoss(visit, what, isUnsaved) {
  const tell = () => isUnsaved() && toast(sentence(`your changes to ${what} were not saved`));
  visit.signal.addEventListener("abort", tell);
}

export function field(title, control, hint) {
  return h("div.field", h("label", h("span", title), control), hint && h("small", hint));
}

/** Gives each control its key as its name, which is how a refusal finds its field. */
export function named(controls) {
  for (const [name, control] of Object.entries(controls)) control.name = name;
  return controls;
}

/** For a `datetime-local` input, and back. */
export const localTime = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * 60000).toISOString().slice(0, 19);
export const timeIn = (control) => new Date(control.value).getTime();

export const input = (attributes) => h("input", { autocomplete: "off", autocapitalize: "off", ...attributes });

export const labelled = (title, control) => h("label.labelled", control, title);

/** From pairs of a value and its title. */
export function select(pairs, chosen, attributes = {}) {
  const options = pairs.map(([value, title]) =>
    h("option", { value: String(value), selected: String(value) === String(chosen) }, title),
  );
  return h("select", attributes, options);
}

export const linesOf = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

export const listOf = (text) => linesOf(text.replaceAll(",", "\n"));

export function confirmed(question, verb) {
  const buttons = [h("button", { value: "", autofocus: true }, "Cancel"), h("button.danger", { value: "yes" }, verb)];
  const dialog = h("dialog", h("form", { method: "dialog" }, h("p", question), h("div.row.end", buttons)));
  document.body.append(dialog);
  dialog.showModal();
  addEventListener("hashchange", () => dialog.close(), { once: true });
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
