// The form for a camera's settings. It sends only what was changed in it.

import { cameraPath, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, form, input, select, submit, toast } from "../lib/forms.js";
import { probe } from "./probe.js";

const choice = (...pairs) => select(pairs);
const NUMBERS = ["fps", "ratio", "rotate", "priority"];

export function settingsForm(name, changed) {
  const controls = {
    source: input({ required: true }),
    username: input({ placeholder: "Unchanged" }),
    password: input({ type: "password", autocomplete: "new-password", placeholder: "Unchanged" }),
    fps: input({ type: "number", min: 0, max: 120, step: "any", required: true }),
    ratio: input({ type: "number", min: 0, max: 0.99, step: "any", required: true }),
    priority: input({ type: "number", min: -1000, max: 1000, step: 1, required: true }),
    rotate: choice([0, "None"], [90, "90° clockwise"], [180, "180°"], [270, "90° anticlockwise"]),
    decode: choice(["all", "Every frame"], ["lazy", "Keyframes while quiet"]),
    transport: choice(["tcp", "TCP"], ["udp", "UDP"]),
  };
  const edited = new Set();
  const preview = h("div.stack");
  for (const [key, control] of Object.entries(controls)) control.addEventListener("input", () => edited.add(key));

  function changes() {
    const given = [...edited].filter((key) => controls[key].value !== "");
    const typed = (key) => (NUMBERS.includes(key) ? Number(controls[key].value) : controls[key].value);
    return Object.fromEntries(given.map((key) => [key, typed(key)]));
  }

  async function work(button) {
    if (button === "test") return probe(preview, { name, ...changes() });
    await send("PATCH", cameraPath(name), changes());
    edited.clear();
    await changed();
    toast("Saved.");
  }

  const root = form(
    work,
    field("Source", controls.source, "A new source needs its user name and password again."),
    h(
      "div.fields",
      field("User name", controls.username),
      field("Password", controls.password),
      field("Frames per second", controls.fps),
      field("Pruning ratio", controls.ratio),
      field("Priority", controls.priority, "Higher ones are thinned last."),
      field("Rotation", controls.rotate),
      field("Decode", controls.decode),
      field("RTSP transport", controls.transport),
    ),
    h("div.row", submit("Save"), submit("Test", "plain", "test")),
    preview,
  );

  function update(camera) {
    for (const [key, control] of Object.entries(controls)) {
      const value = String(camera[key] ?? "");
      if (!edited.has(key) && control.value !== value) control.value = value;
    }
  }
  return { root, update };
}
