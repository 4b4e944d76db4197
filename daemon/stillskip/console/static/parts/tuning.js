// What a watch has learned from its marks, and how it did on them before and after.

import { call, send } from "../lib/api.js";
import { fill, h, table } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { action } from "../lib/forms.js";
import { live } from "../lib/live.js";

const NO_MARKS = "Mark its incidents right or wrong, and on the timeline the moments that it missed. A few are enough.";
const share = (value) => (value == null ? "not known" : percent(value));

function results({ right, wrong, missed, before, after }) {
  const row = (title, { precision, recall }) => [title, share(precision), share(recall)];
  return [
    h("p", `Marks: ${right} right, ${wrong} wrong, ${missed} missed.`),
    table(["On the marks", "Alerts that are right", "Events found"], [row("Before", before), row("After", after)]),
    h("p.dim", "After, each mark is judged by what the watch learns from all the others."),
  ];
}

/** `path` is the watch's. `learned` gets the threshold that it has learned, or null. */
export function tuning(visit, path, learned) {
  const change = (title, method) => action(title, () => send(method, `${path}/tuning`).then(view.refresh));
  function show(state, content) {
    learned(state.learned);
    const hasMarks = state.right + state.wrong + state.missed > 0;
    const isTuned = state.learned != null;
    const isDue = hasMarks && state.fitted !== (state.learned ?? state.given);
    fill(
      content,
      hasMarks ? results(state) : h("p.dim", NO_MARKS),
      isTuned && h("p", `It raises from ${state.learned}, which it has learned in place of ${state.given}.`),
      hasMarks && !isDue && h("p.dim", "Its threshold fits its marks as well as one may."),
      visit.isAdmin &&
        h("div.row", isDue && change(`Tune to ${state.fitted}`, "POST"), isTuned && change("Put back", "DELETE")),
    );
  }
  const view = live(visit, { load: () => call(`${path}/tuning`, { signal: visit.signal, timeoutMs: 60000 }), show });
  return view.root;
}
