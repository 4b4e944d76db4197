// Finds ONVIF cameras, and asks one for its streams.

import { send } from "../lib/api.js";
import { chip, fill, h } from "../lib/dom.js";
import { action, field, form, input, submit } from "../lib/forms.js";

/** `chosen` gets a camera's name, source, username and password. */
export function discovery(visit, chosen) {
  const [devices, streams] = [h("div.stack"), h("div.stack")];
  const address = input({ name: "address", required: true, placeholder: "192.0.2.10:80" });
  const username = input();
  const password = input({ type: "password", autocomplete: "new-password" });
  let deviceName = null;

  function deviceRow(device) {
    const choose = () => {
      [address.value, deviceName] = [device.address, device.name];
      username.focus();
    };
    const about = [device.hardware, device.address].filter(Boolean).join(" · ");
    return h("div.item", h("div", h("b", device.name ?? "Camera"), h("p.dim", about)), action("Choose", choose));
  }

  async function scan() {
    fill(devices, h("p.dim", { role: "status" }, "Listening for cameras…"));
    const found = await send("POST", "/api/discovery").finally(() => fill(devices));
    const none = "No camera answered. Discovery does not cross routers, so you may have to type its address below.";
    fill(devices, found.length ? found.map(deviceRow) : h("p.dim", { role: "status" }, none));
  }

  async function listStreams() {
    fill(streams);
    const login = { username: username.value, password: password.value };
    const given = { ...login, address: address.value.trim(), password: login.password || null };
    const found = await send("POST", "/api/discovery/streams", given);
    const use = ({ source }) => chosen({ name: deviceName, source, ...login });
    const row = (stream, place) => {
      const about = h(
        "p.dim",
        [stream.codec, stream.width && `${stream.width} × ${stream.height}`].filter(Boolean).join(", "),
      );
      const title = h("div.row", h("b", stream.name), !place && chip("recommended", "good"));
      return h(
        "div.item",
        h("div", title, about),
        action("Use", () => use(stream)),
      );
    };
    fill(streams, found.length ? found.map(row) : h("p.dim", "It offers no video stream."));
    if (found.length) use(found[0]);
  }

  const login = h("div.fields", field("ONVIF user", username), field("ONVIF password", password));
  const asking = form(
    listStreams,
    field("ONVIF address", address),
    login,
    h("div.row", submit("Get streams", "plain")),
  );
  // What it finds may be another site's.
  return [!visit.session.tags.length && h("div.row", action("Search the network", scan)), devices, asking, streams];
}
