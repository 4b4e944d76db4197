// Numbers and times as people read them. Times are in milliseconds, and shown in the browser's time zone, by its name.

const UNKNOWN = "–";
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const timed = new Intl.DateTimeFormat(undefined, { timeStyle: "long" });
const zoned = new Intl.DateTimeFormat(undefined, { timeZoneName: "short" });
const bare = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const brief = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
let aheadMs = 0;

/** Video is dated by the server's clock, which may differ from this device's. */
export function setClock(serverNs) {
  aheadMs = serverNs / 1e6 - Date.now();
}

export const now = () => Date.now() + aheadMs;
export const dateTime = (ms) => dated.format(ms);

export const zoneName = (ms) => zoned.formatToParts(ms).find(({ type }) => type === "timeZoneName").value;
const isToday = (ms) => new Date(ms).toDateString() === new Date(now()).toDateString();

/** With the date, unless it is today. */
export const clock = (ms) => (isToday(ms) ? timed : dated).format(ms);

/** Without its zone, for an axis that names that once. */
export const timeLabel = (ms, widthMs) => (widthMs > 6 * 3600e3 || !isToday(ms) ? brief : bare).format(ms);

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
export const sentence = (text) => capitalised(text) + (/[.?]$/.test(text) ? "" : ".");

export function duration(ms) {
  const units = [
    [86400e3, "d"],
    [3600e3, "h"],
    [60e3, "min"],
  ];
  const [size, unit] = units.find(([each]) => ms >= 2 * each) ?? [1000, "s"];
  return ms < 950 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / size)} ${unit}`;
}

export const ago = (ms) => (now() - ms < 120e3 ? "just now" : `${duration(now() - ms)} ago`);
export const seconds = (value) => (value == null ? UNKNOWN : duration(value * 1000));
export const percent = (share) => (share == null ? UNKNOWN : `${Math.floor(share * 100)}%`);
export const count = (value) => (value == null ? UNKNOWN : compact.format(value));
export const rate = (value) => (value == null ? UNKNOWN : value.toFixed(1));
export const plural = (number, noun) => `${number} ${noun}${number === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;

export function size(bytes) {
  if (bytes == null) return UNKNOWN;
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}
