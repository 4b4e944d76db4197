// Adds a camera: by its URL, from discovery, or this device's own.

import { call, send } from "../lib/api.js";
import { h, heading, say } from "../lib/dom.js";
import { action, field, form, input, named, submit, tellOfLoss } from "../lib/forms.js";
import { live, sleep } from "../lib/live.js";
import { link } from "../lib/visit.js";
import { connectionControls, connectionFields, inTheFormsWords, settingIn } from "../parts/connection.js";
import { discovery } from "../parts/discovery.js";
import { probe } from "../parts/probe.js";
import { publish } from "../parts/publisher.js";

const asName = (text) =>
  text
    .toLowerCase()
    .replace(/[^\p{L}\p{M}\p{N}]+/gu, "-")
    .replace(/^-|-$/g, "")
    .slice(0, 48);

export function addCamera(visit) {
  if (!visit.mayEdit) return [heading("Add a camera"), h("p.empty", "Only an admin of a fleet can add cameras.")];
  const connection = {
    source: input({ required: true, placeholder: "rtsp://192.0.2.10/stream2" }),
    username: input(),
    password: input({ type: "password", autocomplete: "new-password" }),
    ...connectionControls(),
  };
  const controls = named({
    name: input({ required: true, maxlength: 128, placeholder: "gate", autofocus: true }),
    title: input({ maxlength: 128 }),
    tags: input({ value: visit.session.tags.slice(0, 1).join() }),
    ...connection,
  });
  const preview = probe(Object.values(connection), h("p.empty", "Test the camera to see its picture here."));
  const test = submit("Test", "plain", "test");
  // It is for the camera's address alone, so it needs no name yet.
  test.formNoValidate = true;
  let isSaved = false;
  tellOfLoss(visit, "the new camera", () => !isSaved && controls.source.value !== "");

  /** What is left as it came falls to the fleet's defaults. */
  function settings(own) {
    const given = Object.values(own).filter(
      (control) => control.value && !control.selectedOptions?.[0].defaultSelected,
    );
    return Object.fromEntries(given.map((control) => [control.name, settingIn(control)]));
  }

  async function work(button) {
    if (button === "test") return preview.test(settings(connection)).catch(inTheFormsWords);
    const camera = await send("POST", "/api/cameras", settings(controls));
    isSaved = true;
    location.hash = link(["cameras", camera.name]);
  }

  function chosen(found) {
    for (const key of ["source", "username", "password"]) controls[key].value = found[key];
    controls.name.value ||= asName(found.name ?? "") || "camera";
    controls.title.value ||= found.name ?? "";
    preview.drop();
    sleep(0).then(() => test.click()); // once any test that was under way has let go of the button
  }

  async function useThisDevice() {
    await publish(visit);
    location.hash = link(["cameras"]);
  }

  const verdict = h("p", { role: "status" });
  function showFit({ fits, text }) {
    verdict.className = fits === false ? "banner" : "dim";
    say(verdict, text);
  }
  const fit = () => live(visit, { load: () => call("/api/capacity", visit), show: showFit, everyMs: 5000 }, verdict);

  const byUrl = form(
    work,
    field("Name", controls.name, "Letters, digits, - and _. It cannot be changed later."),
    h(
      "div.fields",
      field("Title", controls.title, "What people see, in any script."),
      field("Tags", controls.tags, "Such as its site, with commas between."),
    ),
    field("URL", controls.source, "RTSP, HTTP, HLS, RTMP, SRT or WHEP. A camera's sub-stream costs least."),
    h("div.fields", field("User name", controls.username), field("Password", controls.password)),
    connectionFields(controls),
    h("div.row", test, submit("Save camera")),
    preview.root,
  );
  const own = [
    h("p.dim", "It is live while this tab is open."),
    h("div.row", action("Use this device's camera", useThisDevice)),
  ];
  return [
    heading("Add a camera", h("a.button", { href: link(["import"]) }, "Import a list")),
    !visit.session.tags.length && fit().root,
    h(
      "div.columns",
      h("section.card", h("h2", "By its URL"), byUrl),
      h(
        "div.stack",
        h("section.card", h("h2", "From the network, by ONVIF"), discovery(visit, chosen)),
        h("section.card", h("h2", "This phone or laptop"), own),
      ),
    ),
  ];
}
