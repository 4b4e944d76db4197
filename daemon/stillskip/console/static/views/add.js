// Adds a camera: by its URL, from discovery, or this device's own.

import { call, send } from "../lib/api.js";
import { fill, h, heading, say } from "../lib/dom.js";
import { action, field, form, input, submit } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { link } from "../lib/visit.js";
import { discovery } from "../parts/discovery.js";
import { probe } from "../parts/probe.js";
import { publish } from "../parts/publisher.js";

const asName = (text) =>
  (text ?? "")
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/^-|-$/g, "");

export function addCamera(visit) {
  if (!visit.mayEdit) return [heading("Add a camera"), h("p.empty", "Only an admin of a fleet can add cameras.")];
  const controls = {
    name: input({ required: true, maxlength: 128, placeholder: "gate", autofocus: true }),
    source: input({ required: true, placeholder: "rtsp://192.0.2.10/stream2" }),
    username: input(),
    password: input({ type: "password", autocomplete: "new-password" }),
  };
  const preview = h("div.stack");
  const untested = () => fill(preview, h("p.empty", "Test the camera to see its picture here."));
  const test = submit("Test", "plain", "test");

  function settings() {
    const typed = Object.entries(controls).map(([key, { value }]) => [key, key === "password" ? value : value.trim()]);
    return Object.fromEntries(typed.filter(([, value]) => value));
  }

  async function work(button) {
    if (button === "test") return probe(preview, settings());
    const camera = await send("POST", "/api/cameras", settings());
    location.hash = link(["cameras", camera.name]);
  }

  function chosen(found) {
    for (const key of ["source", "username", "password"]) controls[key].value = found[key];
    controls.name.value ||= asName(found.name) || "camera";
    test.click();
  }

  async function useThisDevice() {
    await publish();
    location.hash = link(["cameras"]);
  }

  const verdict = h("p", { role: "status" });
  function showFit({ fits, text }) {
    verdict.className = fits === false ? "banner" : "dim";
    say(verdict, text);
  }
  const fit = live(visit, { load: () => call("/api/capacity", visit), show: showFit, everyMs: 5000 }, verdict);

  untested();
  const byUrl = form(
    work,
    field("Name", controls.name, "Letters, digits, - and _. It cannot be changed later."),
    field("URL", controls.source, "RTSP, HTTP, HLS, RTMP, SRT or WHEP. A camera's sub-stream costs least."),
    h("div.fields", field("User name", controls.username), field("Password", controls.password)),
    h("div.row", test, submit("Save camera")),
    preview,
  );
  for (const key of ["source", "username", "password"]) controls[key].addEventListener("input", untested);
  const own = [
    h("p.dim", "It is live while this tab is open."),
    h("div.row", action("Use this device's camera", useThisDevice)),
  ];
  return [
    heading("Add a camera"),
    fit.root,
    h(
      "div.columns",
      h("section.card", h("h2", "By its URL"), byUrl),
      h(
        "div.stack",
        h("section.card", h("h2", "From the network, by ONVIF"), discovery(chosen)),
        h("section.card", h("h2", "This phone or laptop"), own),
      ),
    ),
  ];
}
