// The fields of a watch, to and from the API's words.

import { h } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { field, input, linesOf, listOf, named, select } from "../lib/forms.js";
import { Conditions } from "./conditions.js";

const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const EXAMPLE_SCHEMA = '{"type": "object", "properties": {"person": {"type": "boolean"}}}';
const SHARED_FOR = [3600, 86400, 7 * 86400];
const orNull = (control) => control.value.trim() || null;

export class WatchFields {
  /** `watch` is empty for a new one. `others` are names of watches, and `changed` is called when its scores would differ. */
  constructor(watch, { zones, presets, others, hasLinks }, changed) {
    const [, hours, timeZone] = watch.schedule?.match(/^(.*?)[\s;]+(\S+)$/) ?? [null, "", ownZone];
    const timeZones = [...new Set([timeZone, "UTC", ...Intl.supportedValuesOf("timeZone")])];
    const seconds = (value) => input({ type: "number", min: 0, step: "any", required: true, value });
    this.presets = presets;
    this.question = input({ required: true, maxlength: 4000, value: watch.question, placeholder: "Is the gate open?" });
    this.name = input({ maxlength: 128, value: watch.name });
    this.zone = select([["", "The whole picture"], ...zones.map((zone) => [zone, zone])], watch.zone ?? "");
    this.choices = input({ value: watch.choices?.join(", "), placeholder: "0, 1, 2, more" });
    const schema = watch.schema && JSON.stringify(watch.schema, null, 2);
    this.schema = h("textarea", { rows: 4, spellcheck: false, placeholder: EXAMPLE_SCHEMA }, schema);
    this.least = seconds(watch.for ?? 0);
    this.cooldown = seconds(watch.cooldown ?? 10);
    this.hours = input({ value: hours, placeholder: "Always" });
    this.timeZone = select(
      timeZones.map((zone) => [zone, zone]),
      timeZone,
    );
    this.notify = h("textarea", { rows: 2, placeholder: "ntfys://ntfy.example.com/topic" }, watch.notify?.join("\n"));
    this.webhook = input({ value: watch.webhook });
    this.health = select(
      [
        ["true", "Tell the same addresses"],
        ["false", "Show it only here"],
      ],
      String(watch.health ?? true),
    );
    this.confirm = input({ value: watch.confirm, placeholder: "http://192.0.2.5:11434/v1" });
    this.confirmModel = input({ value: watch.confirm_model });
    const durations = new Set([...SHARED_FOR, watch.share_for].filter(Boolean));
    const shares = [...durations].map((seconds) => [seconds, `Needs no sign-in for ${duration(seconds * 1000)}`]);
    this.share = select([["", "Needs a sign-in"], ...shares], watch.share_for ?? "");
    this.linkHint = !hasLinks && "Alerts have no link until public_url says where phones can reach this console.";
    const { question, name, zone, choices, notify, webhook, confirm, cooldown } = this;
    named({ question, name, zone, choices, notify, webhook, confirm, cooldown, schema: this.schema, for: this.least });
    named({ schedule: this.hours, confirm_model: this.confirmModel });
    this.conditions = new Conditions(watch, others, changed);
    this.zone.onchange = changed;
    this.question.onchange =
      this.choices.onchange =
      this.schema.onchange =
        () =>
          this.conditions.understand(this.#ownQuestion(), (seconds) => {
            this.least.value = seconds;
          });
    if (this.#ownQuestion() && !watch.looks_for && !watch.all?.length) this.conditions.explain(watch.question);
  }

  #reportsValues() {
    return Boolean(orNull(this.choices) || orNull(this.schema));
  }

  /** Null unless it is a yes/no question in the user's own words. */
  #ownQuestion() {
    const question = orNull(this.question);
    return Object.values(this.presets).includes(question) || this.#reportsValues() ? null : question;
  }

  #presetButton([name, question]) {
    const onclick = () => {
      if (!this.name.value || this.name.value in this.presets) this.name.value = name;
      this.question.value = question;
      this.question.dispatchEvent(new Event("change", { bubbles: true }));
    };
    return h("button.pill", { type: "button", onclick }, name.replace("_", " "));
  }

  what() {
    return [
      h(
        "div.row",
        { role: "group", "aria-label": "Presets" },
        Object.entries(this.presets).map((each) => this.#presetButton(each)),
      ),
      field("Question", this.question, "Choose a preset, or ask in your own words. Yes raises an alert."),
      this.conditions.root,
      h("div.fields", field("Name", this.name), field("Zone", this.zone)),
    ];
  }

  when() {
    return [
      h(
        "div.fields",
        field("Schedule", this.hours, "Such as Mon-Fri 18:00-08:00; Sat, Sun"),
        field("Time zone", this.timeZone),
        field("Must last, in seconds", this.least),
        field("Seconds between alerts", this.cooldown),
      ),
      field("Send to", this.notify, "One on each line: an Apprise URL (ntfy, Telegram, Slack, e-mail…), or mqtt."),
      field("Webhook", this.webhook),
      field("The link in an alert", this.share, this.linkHint),
      field("When it cannot watch", this.health),
      h(
        "details",
        { open: Boolean(orNull(this.schema)) },
        h("summary", "Counts, JSON, and a second opinion"),
        field("Choices", this.choices, "In place of yes and no. It then reports each change of the answer."),
        field("Schema", this.schema, "A JSON Schema, in place of yes and no. It reports each change of the JSON."),
        field("Confirm with", this.confirm, "An OpenAI-compatible server, which is shown the picture before an alert."),
        field("Its model", this.confirmModel),
      ),
    ];
  }

  /** What decides its scores, and which of them count. */
  asked() {
    const choices = listOf(this.choices.value);
    const leastS = this.least.valueAsNumber || 0;
    const question = this.question.value.trim();
    const answer = { choices, schema: orNull(this.schema), reportsValues: this.#reportsValues() };
    return { question, zone: this.zone.value || null, ...answer, leastS, conditions: this.conditions.values() };
  }

  /** In the chosen time zone, unless one was typed. */
  #schedule() {
    const hours = orNull(this.hours);
    const lastWord = hours
      ?.split(/[\s;]+/)
      .at(-1)
      .toLowerCase();
    const isZone = ({ value }) => value.toLowerCase() === lastWord;
    // A browser lists only one of a zone's names.
    const hasZone = /[a-z]\/[a-z]/.test(lastWord) || [...this.timeZone.options].some(isZone);
    return !hours || hasZone ? hours : `${hours}; ${this.timeZone.value}`;
  }
  values(threshold) {
    const { question, zone, choices, schema, reportsValues, conditions } = this.asked();
    const preset = Object.keys(this.presets).find((name) => this.presets[name] === question);
    return {
      ...(preset ? { preset } : { question }),
      ...conditions,
      name: orNull(this.name),
      zone,
      choices: choices.length ? choices : null,
      schema,
      threshold: reportsValues ? null : threshold,
      for: this.least.valueAsNumber,
      cooldown: this.cooldown.valueAsNumber,
      schedule: this.#schedule(),
      notify: linesOf(this.notify.value),
      webhook: orNull(this.webhook),
      share_for: Number(this.share.value) || null,
      health: this.health.value === "true" && null,
      confirm: orNull(this.confirm),
      confirm_model: orNull(this.confirmModel),
    };
  }
}
