// What is said of an incident, and what can be done with it.

import { send, toMs } from "../lib/api.js";
import { chip, h } from "../lib/dom.js";
import { ago, clock, dateTime, duration } from "../lib/format.js";
import { action } from "../lib/forms.js";
import { cameraTitle, link } from "../lib/visit.js";
import { copyLink } from "./links.js";

const ENDS = {
  unknown: "its end is not known",
  schedule: "its schedule ended",
  removed: "its watch was removed",
  edited: "its watch was changed",
  disarmed: "its watch was disarmed",
  snoozed: "its watch was snoozed",
  paused: "its camera was paused",
  reconfigured: "its camera's settings were changed",
  no_worker: "no worker has its watch any more",
  black: "the picture went black",
  covered: "the camera was covered",
  frozen: "the picture froze",
};

/** With its age, so that it is drawn again when that changes. */
export const aged = (incident) => ({ ...incident, age: ago(toMs(incident.time_ns)) });

export const placeOf = (each) => (each.zone ? `${cameraTitle(each)}, zone ${each.zone}` : cameraTitle(each));

function chips(incident) {
  return [
    incident.open && chip("open", "alarm"),
    incident.state === "new" && chip("new", "warn"),
    incident.state === "acknowledged" && chip(`acknowledged by ${incident.acknowledged_by}`),
    incident.state === "right" && chip(`marked right by ${incident.right_by}`, "good"),
    incident.state === "wrong" && chip(`marked wrong by ${incident.wrong_by}`),
    incident.confirmed === false && chip("unconfirmed", "warn"),
    incident.confirmed && chip("confirmed", "good"),
    incident.late && chip("alerted late", "warn"),
    incident.replay && chip("from a replay"),
  ];
}

function buttons(visit, incident, changed) {
  const mark = (title, method, what) =>
    action(title, () => send(method, `/api/incidents/${incident.id}/${what}`).then(changed));
  const verdicts = () => [mark("Mark right", "POST", "right"), mark("Mark wrong", "POST", "wrong")];
  const marks = {
    new: () => [mark("Acknowledge", "POST", "acknowledge"), verdicts()],
    acknowledged: () => [mark("Mark as new", "DELETE", "acknowledge"), verdicts()],
    right: () => mark("Undo right", "DELETE", "right"),
    wrong: () => mark("Undo wrong", "DELETE", "wrong"),
  };
  return h(
    "div.row",
    visit.isAdmin && marks[incident.state](),
    action("Copy link", () => copyLink(new URL(link(["incidents", incident.id]), location.href).href)),
  );
}

export function aboutIncident(visit, incident, changed) {
  const title = h("a", { href: link(["incidents", incident.id]) }, incident.name ?? incident.question);
  const ended = incident.ended_ns && `${duration(toMs(incident.ended_ns - incident.time_ns))} long`;
  const cause = incident.end_reason && (ENDS[incident.end_reason] ?? `the camera went offline: ${incident.end_reason}`);
  return [
    h("div.row", h("h2", title), chips(incident)),
    h(
      "p",
      h("b", placeOf(incident)),
      " · ",
      h("time", { datetime: incident.time }, dateTime(toMs(incident.time_ns))),
      ` · ${incident.age}`,
    ),
    h(
      "p.dim",
      [incident.name && incident.question, `Score ${incident.score.toFixed(2)}`, ended, cause]
        .filter(Boolean)
        .join(" · "),
    ),
    incident.visits.length > 0 &&
      h(
        "p.dim",
        `More activity at ${incident.visits
          .map(toMs)
          .map((ms) => clock(ms))
          .join(", ")}`,
      ),
    incident.sentence && h("p.said", incident.sentence),
    buttons(visit, incident, changed),
  ];
}
