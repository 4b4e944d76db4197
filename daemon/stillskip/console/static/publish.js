// Publishes this device's camera over WHIP, as a camera of its own. Returns a function that stops it.

import { call, cameraPath, send } from "./api.js";

export async function publish() {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the camera only on localhost or over HTTPS.");
  const name = (localStorage.camera ??= `device-${crypto.randomUUID().slice(0, 4)}`);
  const stream = await navigator.mediaDevices.getUserMedia({ video: { width: { ideal: 1280 } } });
  const peer = new RTCPeerConnection({ iceServers: [] });
  const release = () => {
    peer.close();
    for (const track of stream.getTracks()) track.stop();
  };
  try {
    await send("PUT", name, { source: "whip" });
    const { sender } = peer.addTransceiver(stream.getVideoTracks()[0], { direction: "sendonly" });
    // Every change of size starts a new clip, so a poor link should cost frames instead.
    await sender.setParameters({ ...sender.getParameters(), degradationPreference: "maintain-resolution" });
    await peer.setLocalDescription();
    await new Promise((resolve) => {
      peer.onicegatheringstatechange = () => peer.iceGatheringState === "complete" && resolve();
      setTimeout(resolve, 2000);
    });
    const options = { method: "POST", headers: { "Content-Type": "application/sdp" }, body: peer.localDescription.sdp };
    const reply = await call(`/whip/${name}`, options);
    await peer.setRemoteDescription({ type: "answer", sdp: await reply.text() });
  } catch (error) {
    release();
    throw error;
  }
  return async () => {
    release();
    await call(cameraPath(name), { method: "DELETE" });
  };
}
