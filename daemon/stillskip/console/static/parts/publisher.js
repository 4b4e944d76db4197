// Publishes this device's camera over WHIP. It offers again whenever the link is lost, until it is stopped.

import { call, cameraPath, request, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { action } from "../lib/forms.js";
import { sleep } from "../lib/live.js";

// All tabs have one cookie and one camera. A message is why the others must stop, or null to stop without a word.
const otherTabs = new BroadcastChannel("publishing");
const bar = document.getElementById("publishing");
let stopping = null;

function show(...words) {
  fill(bar, h("span", words), action(stopping ? "Stop this device's camera" : "Dismiss", stop));
  bar.hidden = false;
}

export function stop() {
  stopping?.abort();
  stopping = null;
  bar.hidden = true;
}

otherTabs.onmessage = ({ data: cause }) => (cause && stopping ? end(cause) : stop());

export const isThisDevice = (name) => localStorage.camera === name;

export function stopInEveryTab() {
  stop();
  otherTabs.postMessage(null);
}

/** The camera keeps its settings, masks and watches from one use to the next. */
async function ensureCamera(tags) {
  localStorage.camera ??= `device-${crypto.randomUUID().slice(0, 4)}`;
  const name = localStorage.camera;
  try {
    await call(cameraPath(name));
  } catch (error) {
    if (error.status !== 404) throw error;
    await send("POST", "/api/cameras", { name, source: "whip", tags });
  }
  return name;
}

async function offer(peer, name, track, signal) {
  const { sender } = peer.addTransceiver(track, { direction: "sendonly" });
  // Every change of size starts a new clip, so a poor link should cost frames instead.
  await sender.setParameters({ ...sender.getParameters(), degradationPreference: "maintain-resolution" });
  await peer.setLocalDescription();
  const options = {
    method: "POST",
    type: "application/sdp",
    body: peer.localDescription.sdp,
    timeoutMs: 20000,
    signal,
  };
  const path = `/whip/${encodeURIComponent(name)}`;
  const reply = await request(path, options);
  await peer.setRemoteDescription({ type: "answer", sdp: await reply.text() });
  return `${path}/${reply.headers.get("Location").split("/").pop()}`;
}

async function publishOnce(name, track, signal) {
  const peer = new RTCPeerConnection({ iceServers: [] });
  try {
    const session = await offer(peer, name, track, signal);
    // A daemon that stops closes DTLS, which leaves the connection's own state as it was.
    const transport = peer.getSenders()[0].transport;
    const lost = () =>
      [peer.connectionState, transport.state].some((state) => /closed|failed|disconnected/.test(state));
    while (!signal.aborted && !lost()) {
      if (peer.connectionState === "connected" && bar.dataset.session !== session) {
        bar.dataset.session = session;
        show(`This device's camera is live as ${name}.`);
      }
      await sleep(250);
    }
    await request(session, { method: "DELETE" }).catch(() => null);
  } finally {
    peer.close();
  }
}

async function keepPublishing(name, track, signal) {
  while (!signal.aborted) {
    let cause = "the link was lost";
    try {
      await publishOnce(name, track, signal);
    } catch (error) {
      cause = error.message;
      if ([401, 403, 404].includes(error.status)) return end(cause);
    }
    if (!signal.aborted) show(`This device's camera is not live: ${cause}. Trying again…`);
    await sleep(2000);
  }
}

function end(cause) {
  stop();
  show(`This device's camera has stopped: ${cause}.`);
}

async function openCamera() {
  if (!navigator.mediaDevices) throw new Error("browsers allow the camera only on localhost or over HTTPS");
  try {
    return (await navigator.mediaDevices.getUserMedia({ video: { width: { ideal: 1280 } } })).getVideoTracks()[0];
  } catch (error) {
    const causes = {
      NotAllowedError: "the browser was not allowed to use the camera; allow it in the site's settings",
      NotFoundError: "this device has no camera",
    };
    throw new Error(causes[error.name] ?? "the camera cannot be opened; another program may be using it");
  }
}

/** The camera is added only once the browser has given its picture. */
export async function publish(visit) {
  stop();
  stopping = new AbortController();
  const { signal } = stopping;
  const track = await openCamera();
  signal.onabort = () => track.stop();
  if (signal.aborted) return track.stop(); // its user signed out while the browser asked
  const name = await ensureCamera(visit.session.tags.slice(0, 1)).catch((error) => {
    stop();
    throw error;
  });
  otherTabs.postMessage("another tab has taken it over");
  track.onended = () => end("the browser ended it");
  show("This device's camera is connecting…");
  keepPublishing(name, track, signal);
}
