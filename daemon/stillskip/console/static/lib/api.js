// Calls to the console's API. The cookie is the only credential, and no script can read it.

const READ_MS = 5000;
const CHANGE_MS = 45000;
const CUT_OFF = "the answer was cut off";
let signedOut = () => {};

export class Refusal extends Error {
  /** The status is 0 if no answer came. If one `setting` is wrong, `problem` says how. */
  constructor(status, message, { setting, problem } = {}) {
    super(message);
    Object.assign(this, { status, setting, problem });
  }
}

/** A refusal that a form shows beside the field of that name. */
export const wrongField = (setting, problem) => new Refusal(400, problem, { setting, problem });

/** For an answer that is not stillskip's own, such as a proxy's. */
function inWords(status) {
  if (status === 413) return "it is too large for the proxy in front of stillskip";
  if (status >= 502) return "stillskip cannot be reached through its proxy";
  if (status >= 500) return "stillskip has failed at this; its log says why";
  return status === 404 ? "there is nothing at this address" : "the request was refused on its way to stillskip";
}

export function onSignedOut(handler) {
  signedOut = handler;
}

/** Its parameters that are empty are left out. */
export function withQuery(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "" && value !== false);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** The API's paths begin at the console, which a proxy may have under a sub-path. */
export const located = (path) => path?.replace(/^\//, "./");

export const cameraPath = (name, ...more) => `/api/cameras/${[name, ...more].map(encodeURIComponent).join("/")}`;

/** The end of that millisecond. A number here cannot hold nanoseconds exactly. */
export const toNs = (ms) => `${Math.floor(ms)}999999`;
export const toMs = (ns) => Math.floor(ns / 1e6);
export const picturePath = (camera, ms) => cameraPath(camera, "pictures", `${toNs(ms)}.jpg`);

/** Waits for something from the server. `signal` is the caller's own, whose abort is no fault. */
async function fromServer(promise, signal, ifLost) {
  try {
    return await promise;
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new Refusal(0, error.name === "TimeoutError" ? "stillskip does not answer" : ifLost);
  }
}

export async function request(path, { signal, timeoutMs = READ_MS, method, body, type } = {}) {
  const signals = [signal, timeoutMs && AbortSignal.timeout(timeoutMs)].filter(Boolean);
  // No other origin may send the first, so it vouches for us where a proxy has changed the Host header.
  const headers = { "X-Stillskip-Page": "1", ...(body && { "Content-Type": type ?? "application/json" }) };
  const content = type ? body : JSON.stringify(body);
  const fetching = fetch(located(path), { method, headers, body: content, signal: AbortSignal.any(signals) });
  const reply = await fromServer(fetching, signal, "stillskip cannot be reached");
  if (reply.ok) return reply;
  if (reply.status === 401 && path !== "/api/session") signedOut();
  const refusal = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, refusal.error ?? inWords(reply.status), refusal);
}

export async function call(path, options) {
  const reply = await request(path, options);
  return reply.status === 204 ? null : fromServer(reply.json(), options?.signal, CUT_OFF);
}

export const send = (method, path, body) => call(path, { method, body, timeoutMs: CHANGE_MS });

/** The parts of an answer, as they come. It throws unless the answer is whole. */
export async function* streamed(path, body, signal) {
  const reply = await request(path, { method: "POST", body, signal, timeoutMs: 0 });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => fromServer(reader.read(), signal, CUT_OFF);
  let rest = "";
  for (let chunk = await read(); !chunk.done; chunk = await read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const part of lines.map((line) => JSON.parse(line))) {
      if (part.type === "end") return;
      if (part.type === "error") throw new Refusal(503, part.error);
      if (part.type !== "waiting") yield part;
    }
  }
  throw new Refusal(0, CUT_OFF);
}
