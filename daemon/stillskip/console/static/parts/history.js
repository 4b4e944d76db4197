// Deletes a camera's history, and lists the cameras of which only that is left.

import { call, cameraPath } from "../lib/api.js";
import { fill, h, table } from "../lib/dom.js";
import { action, confirmed, toast } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { link } from "../lib/visit.js";

export function deleteHistory(name, deleted = () => {}) {
  async function forget() {
    const question = `Delete every picture, incident and token of ${name} and its zones? This cannot be undone.`;
    if (!(await confirmed(question, "Delete"))) return;
    await call(cameraPath(name, "history"), { method: "DELETE", timeoutMs: 0 }); // a large archive takes minutes
    toast("Its history is deleted.");
    await deleted();
  }
  return action("Delete history", forget, "danger");
}

export function removedCameras(visit) {
  function row(name) {
    const incidents = h("a.button", { href: link(["incidents"], { camera: name }) }, "Incidents");
    return [name, h("div.row", incidents, visit.mayEdit && deleteHistory(name, list.refresh))];
  }
  function show(names, content) {
    const about = h("p.dim", "Their history is still stored, and search finds it.");
    const card = h("section.card", h("h2", "Removed cameras"), about, table(["Name", ""], names.map(row)));
    fill(content, names.length > 0 && card);
  }
  const list = live(visit, { load: () => call("/api/removed", { ...visit, timeoutMs: 30000 }), show, waiting: "" });
  return list.root;
}
