// What took long to get, kept while the page is open, so that Back finds it again.

const MOST = 8;
const entries = new Map();

export const kept = (key) => entries.get(JSON.stringify(key));

/** A value's `end()`, if it has one, is called when it is no longer kept. */
export function keep(key, value) {
  forget(JSON.stringify(key));
  entries.set(JSON.stringify(key), value);
  if (entries.size > MOST) forget(entries.keys().next().value);
  return value;
}

function forget(text) {
  entries.get(text)?.end?.();
  entries.delete(text);
}

export function forgetAll() {
  for (const text of [...entries.keys()]) forget(text);
}
