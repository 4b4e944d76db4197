// Builds elements. Whatever comes from a camera, a user or a model is set as text, never as markup.

const SVG_TAGS = new Set(["svg", "rect", "line", "path"]);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** h("a.button", { href, onclick }, "text"). The attributes may be left out, and so is any child that is not truthy. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(rest));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

/** Without text, the element is hidden. */
export function say(element, text) {
  if (element.textContent !== (text ?? "")) element.textContent = text;
  element.hidden = !text;
}

/** Returns a function that draws `element` again if its value has changed, and keeps the keyboard's place in it. */
export function redrawn(element, draw) {
  let drawn;
  const controls = () => [...element.querySelectorAll("a, button, select")];
  return (value) => {
    const text = JSON.stringify(value);
    if (text === drawn) return;
    drawn = text;
    const focused = controls().indexOf(document.activeElement);
    fill(element, draw(value));
    controls()[focused]?.focus({ preventScroll: true });
  };
}

/** Returns a function that keeps one child for each item. `make(item)` gives `{ root, update }`. */
export function keyed(element, keyOf, make) {
  const children = new Map();
  return (items) => {
    const keys = items.map(keyOf);
    for (const [key, child] of children) {
      if (keys.includes(key)) continue;
      child.root.remove();
      children.delete(key);
    }
    items.forEach((item, place) => {
      if (!children.has(keys[place])) children.set(keys[place], make(item));
      const { root, update } = children.get(keys[place]);
      update(item);
      if (element.children[place] !== root) element.insertBefore(root, element.children[place] ?? null);
    });
  };
}

/** `tone` is good, warn, bad or dim. */
export const chip = (text, tone = "dim") => h(`span.chip.${tone}`, text);

export const heading = (title, ...tools) => h("div.heading", h("h1", title), h("div.row", tools));

export function table(titles, rows) {
  const head = h(
    "tr",
    titles.map((title) => h("th", { scope: "col" }, title)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      row.map((cell, place) => h("td", { "data-title": titles[place] }, cell)),
    ),
  );
  return h("table", h("thead", head), h("tbody", body));
}

/** From pairs of a name and a value. */
export const figures = (pairs) =>
  h(
    "dl.figures",
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

/** Links to the views of one group. */
export function tabs(pairs, current) {
  const items = pairs.map(([title, href]) => h("a", { href, "aria-current": title === current && "page" }, title));
  return h("nav.tabs", { "aria-label": "Parts of this view" }, items);
}
