// Stored and live pictures. Live ones are fetched only while on the screen, and a few a second in all.

import { cameraPath, located, request, toMs } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, now } from "../lib/format.js";
import { repeat } from "../lib/live.js";

const TURN_MS = 330;
const UNCHANGED_MS = 15000;
const WITHOUT_PICTURE = ["unplaced", "unknown", "starting"];

/** A box that says so if it has no picture. */
export function picture(source, description) {
  const image = h("img", { alt: description, loading: "lazy" });
  const root = h("div.picture", image);
  const missing = () => root.setAttribute("data-missing", "No picture");
  image.onerror = missing;
  image.onload = () => root.removeAttribute("data-missing");
  if (source) image.src = located(source);
  else missing();
  return root;
}

/** A picture that is not live says when it was taken. */
function noteAge({ root, isLive, takenNs }) {
  if (isLive) root.removeAttribute("data-note");
  else root.setAttribute("data-note", takenNs ? `Not live: from ${clock(toMs(takenNs))}` : "Not live");
}

export class LivePictures {
  #feeds = new Map(); // by image

  constructor(visit) {
    this.visit = visit;
    this.observer = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) {
        for (const feed of this.#feeds.values()) if (feed.root === target) feed.visible = isIntersecting;
      }
    });
    visit.signal.addEventListener("abort", () => {
      for (const image of this.#feeds.keys()) this.#forget(image);
    });
    repeat(visit, TURN_MS, () => this.#takeTurn());
  }

  /** `changed(status, ...more)` fetches a new picture if the camera's status or anything in `more` says that there may be one.
   * `put(source)` shows one that has just been taken in another way. */
  add(camera) {
    const root = picture(null, `Latest picture of ${camera}`);
    root.setAttribute("data-missing", ""); // not known until it has been asked for
    const feed = { camera, root, visible: false, wanted: null, fetched: null, fetchedAt: -Infinity, busy: false };
    this.#feeds.set(root.firstChild, feed);
    this.observer.observe(root);
    const changed = (status, ...more) => {
      const hasPicture = !WITHOUT_PICTURE.includes(status.state);
      feed.wanted = hasPicture ? [status.state, status.cells_recomputed, ...more].join() : null;
      if (!hasPicture && !root.firstChild.src) root.setAttribute("data-missing", "No picture");
      Object.assign(feed, { isLive: status.state === "online", takenNs: status.picture_ns ?? feed.takenNs });
      noteAge(feed);
    };
    const put = (source) => {
      Object.assign(feed, { takenNs: now() * 1e6, fetchedAt: Infinity });
      root.firstChild.src = source;
      noteAge(feed);
    };
    return { root, changed, put };
  }

  #forget(image) {
    this.observer.unobserve(this.#feeds.get(image).root);
    this.#feeds.delete(image);
    URL.revokeObjectURL(image.src);
  }

  #takeTurn() {
    for (const [image, feed] of this.#feeds) if (feed.fetched && !image.isConnected) this.#forget(image);
    const due = [...this.#feeds].filter(([, feed]) => {
      const old = performance.now() - feed.fetchedAt > UNCHANGED_MS;
      return feed.visible && !feed.busy && feed.wanted !== null && (feed.wanted !== feed.fetched || old);
    });
    due.sort(([, a], [, b]) => a.fetchedAt - b.fetchedAt);
    // A view's first pictures come together.
    const first = due.filter(([, feed]) => !feed.fetched).slice(0, 4);
    for (const [image, feed] of first.length ? first : due.slice(0, 1)) this.#fetch(image, feed);
  }

  async #fetch(image, feed) {
    Object.assign(feed, { busy: true, fetched: feed.wanted, fetchedAt: performance.now() });
    const earlier = image.src;
    try {
      const reply = await request(cameraPath(feed.camera, "picture.jpg"), this.visit);
      image.src = URL.createObjectURL(await reply.blob());
      feed.takenNs = Number(reply.headers.get("X-Time-Ns")) || feed.takenNs;
      noteAge(feed);
    } catch {
      if (!image.src.startsWith("data:")) feed.root.setAttribute("data-missing", "No picture");
    }
    if (image.src !== earlier) URL.revokeObjectURL(earlier);
    feed.busy = false;
  }
}
