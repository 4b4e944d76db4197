// What a watch looks for: the plain form of its question, whether no is the answer that counts, and what else must hold.

import { call, withQuery } from "../lib/api.js";
import { fill, h, say } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { action, field, input, labelled, select } from "../lib/forms.js";

const UNDERSTAND_MS = 120000; // the first question may wait for a download

const answerTo = (each) => `${each.looks_for ?? each.question} ${each.negate ? "No" : "Yes"}`;

export class Conditions {
  /** `others` are the names of the camera's other watches. `changed` is called when the scores would differ. */
  constructor(watch, others, changed) {
    Object.assign(this, { others, changed, all: watch.all ?? [], settled: Promise.resolve() });
    this.looksFor = input({ name: "looks_for", maxlength: 4000, value: watch.looks_for, onchange: changed });
    this.negate = input({ type: "checkbox", checked: Boolean(watch.negate), onchange: changed });
    [this.list, this.problem] = [h("div.stack"), h("p.refusal", { role: "alert", hidden: true })];
    const hint = "This is what the model is asked. It looks at the whole picture, or else the zone.";
    this.root = h(
      "div.stack",
      this.problem,
      field("Looks for", this.looksFor, hint),
      labelled("Raise when the answer is no", this.negate),
      this.list,
    );
    this.#drawList();
  }

  #setAll(all) {
    this.all = all;
    this.#drawList();
    this.changed();
  }

  #drawList() {
    const row = (member) =>
      h(
        "div.row",
        h("span", typeof member === "string" ? `And the watch ${member} holds` : `And: ${answerTo(member)}`),
        action("Leave out", () => this.#setAll(this.all.filter((each) => each !== member))),
      );
    const left = this.others.filter((name) => !this.all.includes(name));
    const onchange = ({ target }) => this.#setAll([...this.all, target.value]);
    const adding = select([["", "Choose one…"], ...left.map((name) => [name, name])], "", { onchange });
    fill(this.list, this.all.map(row), left.length > 0 && field("Another watch that must hold too", adding));
  }

  async #meaning(question) {
    const asking = call(withQuery("/api/meaning", { question }), { timeoutMs: UNDERSTAND_MS });
    this.latest = asking;
    const [meaning, problem] = await asking.then(
      (found) => [found, null],
      (error) => [{}, sentence(error.message)],
    );
    if (this.latest !== asking) return null;
    say(this.problem, problem);
    return meaning;
  }

  /** For a watch that is stored without its plain form. Its workers understand it as this shows. */
  async explain(question) {
    const meaning = await this.#meaning(question);
    if (meaning?.looks_for) this.looksFor.placeholder = [meaning, ...meaning.all].map(answerTo).join(", and ");
  }

  /** For a new question, or with null for none. `lasts` gets any duration that the question names. */
  understand(question, lasts) {
    const take = (meaning) => {
      if (!meaning) return;
      Object.assign(this.looksFor, { value: meaning.looks_for ?? "", placeholder: "" });
      this.negate.checked = Boolean(meaning.negate);
      if (meaning.for) lasts(meaning.for);
      this.#setAll([...this.all.filter((each) => typeof each === "string"), ...(meaning.all ?? [])]);
    };
    if (question) {
      this.settled = this.#meaning(question).then(take);
      return;
    }
    this.latest = null;
    say(this.problem, null);
    take({});
  }

  values() {
    return {
      looks_for: this.looksFor.value.trim() || null,
      negate: this.negate.checked || null,
      all: this.all.length ? this.all : null,
    };
  }
}
