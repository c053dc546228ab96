// Making and updating elements. Text only ever becomes a text node, so a job's name stays text.

const SVG_TAGS = new Set(["svg", "path"]);

/** `tag` may carry classes, as in "td.number". What is null, undefined or false is left out. */
export function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = SVG_TAGS.has(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (isThere(value)) setAttribute(element, key, value);
  }
  element.append(...children.flat(Infinity).filter(isThere));
  return element;
}

/** Give `old` the children of `fresh`, and keep those that are alike, with their focus. */
export function patch(old, fresh) {
  const keyed = new Map([...old.children].map((child) => [keyOf(child), child]));
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  for (const child of [...old.children]) {
    if (keyOf(child) && !keys.has(keyOf(child))) child.remove();
  }
  wanted.forEach((child, position) => {
    const present = old.childNodes[position];
    const match = keyOf(child) ? keyed.get(keyOf(child)) : present;
    const alike = match?.nodeName === child.nodeName && keyOf(match) === keyOf(child);
    if (alike) update(match, child);
    const node = alike ? match : child;
    if (node !== present) old.insertBefore(node, present ?? null);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  if (old instanceof HTMLInputElement && old !== document.activeElement) old.value = fresh.value;
  patch(old, fresh);
  if (old instanceof HTMLSelectElement && old !== document.activeElement) {
    old.value = old.querySelector("[selected]")?.value ?? "";
  }
}

function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value; // the policy forbids the attribute
  else element.setAttribute(name, value);
}

const keyOf = (node) => node.dataset?.key;
const isThere = (value) => value !== null && value !== undefined && value !== false;
