// A clip that plays in place, with the time that it has reached, or says why it cannot.

import { located, request, toMs, withQuery } from "../lib/api.js";
import { fill, h, say } from "../lib/dom.js";
import { clock } from "../lib/format.js";

const BEFORE_MS = 5000;

/** `play(source, sinceMs, fromS)` loads a file that begins at that time, if the time is known. */
export function player(visit) {
  const time = h("span.dim", { hidden: true });
  const download = h("a.button", { download: true }, "Download clip");
  const video = h("video", { controls: true, playsinline: true, preload: "auto" });
  const [controls, problem] = [h("div.row", download, time), h("p.empty", { hidden: true })];

  function play(source, sinceMs, fromS = 0) {
    const showTime = () => say(time, sinceMs ? clock(sinceMs + video.currentTime * 1000) : null);
    video.onerror = async () => {
      const cause = await request(source, { ...visit, timeoutMs: 60000 }).then(
        () => "this browser cannot play it",
        (error) => error.message,
      );
      say(problem, `No clip: ${cause}.`);
      video.hidden = controls.hidden = true;
    };
    say(problem, null);
    video.hidden = controls.hidden = false;
    video.ontimeupdate = showTime;
    video.src = download.href = located(source);
    if (fromS) video.currentTime = fromS;
    showTime();
  }
  return { root: h("div.stack", video, controls, problem), video, play };
}

/** An incident's own video, or else the clip of its pictures. `update` takes the incident, each time it is loaded. */
export function incidentClip(visit) {
  const [title, root] = [h("h2"), h("section.stack")];
  let [shown, latest, loadedBytes] = [null, null, null];

  /** A video that grows is played as it was when it was loaded, and then goes on in a longer file. */
  function load() {
    const { video, clip, time_ns } = latest;
    const isFirst = !loadedBytes;
    loadedBytes = video?.bytes ?? 0;
    if (!video) return shown.play(clip, null);
    const [sinceMs, hasEnded] = [toMs(video.since_ns), shown.video.ended];
    // A copy of the camera's packets begins at a keyframe, which may be a good deal earlier.
    const fromS = isFirst ? Math.max(0, toMs(time_ns) - BEFORE_MS - sinceMs) / 1000 : shown.video.currentTime;
    shown.play(withQuery(clip, { bytes: video.bytes }), sinceMs, fromS);
    if (hasEnded && !isFirst) shown.video.play().catch(() => null);
  }

  function follow() {
    const isAtRest = shown.video.ended || !shown.video.played.length;
    if (loadedBytes !== (latest.video?.bytes ?? 0) && isAtRest) load();
  }

  function update(incident) {
    latest = incident;
    root.hidden = !incident.clip;
    if (!incident.clip) return;
    const own = incident.video?.growing ? "The camera's video, still being recorded" : "The camera's video";
    say(title, incident.video ? own : "Its pictures, before and after");
    if (!shown) {
      shown = player(visit);
      shown.video.onended = follow;
      fill(root, title, shown.root);
    }
    follow();
  }
  return { root, update };
}
