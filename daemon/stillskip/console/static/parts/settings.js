// The form for a camera's settings. It sends only what was changed in it.

import { cameraPath, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { confirmed, field, form, input, named, select, submit, tellOfLoss, toast } from "../lib/forms.js";
import { connectionControls, connectionFields, inTheFormsWords, settingIn, yesOrNo } from "./connection.js";
import { probe } from "./probe.js";

const choice = (...pairs) => select(pairs);
const LOGIN = ["username", "password", "token"];
const LOGIN_DROPPED =
  "The source is on another server now, so its user name and password are dropped. Save it without?";

/** A URL's protocol, host and port. */
const serverOf = (source) =>
  source
    .trim()
    .toLowerCase()
    .match(/^(\w+:\/\/)(?:[^/]*@)?([^/?#]*)/)
    ?.slice(1)
    .join("");

export function settingsForm(visit, name, changed) {
  const controls = named({
    title: input({ maxlength: 128, placeholder: name }),
    tags: input(),
    source: input({ required: true }),
    username: input(),
    password: input({ type: "password", autocomplete: "new-password" }),
    fps: input({ type: "number", min: 0, max: 120, step: "any", required: true }),
    ratio: input({ type: "number", min: 0, max: 0.99, step: "any", required: true }),
    priority: input({ type: "number", min: -1000, max: 1000, step: 1, required: true }),
    rotate: choice([0, "None"], [90, "90° clockwise"], [180, "180°"], [270, "90° anticlockwise"]),
    decode: choice(["all", "Every frame"], ["lazy", "Keyframes while quiet"]),
    transport: choice(["tcp", "TCP"], ["udp", "UDP"]),
    incident_video: yesOrNo("The camera's video", "Only pictures"),
    ...connectionControls(),
  });
  const [edited, preview] = [new Set(), probe(Object.values(controls))];
  let stored = { source: "" };
  for (const [key, control] of Object.entries(controls)) control.addEventListener("input", () => edited.add(key));
  controls.source.addEventListener("input", showLogin);
  tellOfLoss(visit, "the camera's settings", () => edited.size > 0);

  const losesLogin = () => stored.has_login && serverOf(controls.source.value) !== serverOf(stored.source);

  function showLogin() {
    const state = losesLogin() ? "Needed again" : stored.has_login ? "Unchanged" : "None";
    controls.username.placeholder = controls.password.placeholder = state;
  }

  /** An empty login leaves the stored one as it is. */
  function changes() {
    const given = [...edited].filter((key) => controls[key].value !== "" || !LOGIN.includes(key));
    return Object.fromEntries(given.map((key) => [key, settingIn(controls[key])]));
  }

  async function work(button) {
    if (button === "test") return preview.test({ name, ...changes() }).catch(inTheFormsWords);
    const hasLogin = controls.username.value || /^[^/]*\/\/[^/]*@/.test(controls.source.value);
    if (losesLogin() && !hasLogin && !(await confirmed(LOGIN_DROPPED, "Save without"))) return;
    await send("PATCH", cameraPath(name), changes());
    edited.clear();
    await changed();
    toast("Saved.");
  }

  const root = form(
    work,
    h(
      "div.fields",
      field("Title", controls.title),
      field("Tags", controls.tags, "Such as its site, with commas between."),
    ),
    field("Source", controls.source, "Its login is kept as long as it stays on the same server."),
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
      field("Incidents keep", controls.incident_video),
    ),
    connectionFields(controls),
    h("div.row", submit("Save"), submit("Test", "plain", "test")),
    preview.root,
  );

  function update(camera) {
    stored = camera;
    for (const [key, control] of Object.entries(controls)) {
      const value = key === "tags" ? (camera.tags ?? []).join(", ") : String(camera[key] ?? "");
      if (!edited.has(key) && control.value !== value) control.value = value;
    }
    showLogin();
  }
  return { root, update };
}
