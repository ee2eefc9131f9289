// Builds the page from elements and text nodes. No string is ever parsed as markup.

/** @typedef {Node | string | number | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {(Child | Child[])[]} children */
function nodes(children) {
  const present = children.flat().filter((child) => child != null && child !== false);
  return present.map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/**
 * An attribute whose value is a function listens for the event of its name.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** The attributes that the user or an action sets, and that a refresh must leave alone. */
const OWN_ATTRIBUTES = ["aria-disabled", "open"];

const keyOf = (/** @type {Node} */ node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Makes an element show these children. What is there already stays, and so do focus, selection and scrolling.
 * An element keeps its listeners, so one whose listeners may differ needs a `data-key` that says so. With a key, an
 * element also stays when others come or go before it.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function show(parent, ...children) {
  const wanted = nodes(children);
  const wantedKeys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) !== null && !wantedKeys.has(keyOf(old))) old.remove();
  const present = [...parent.childNodes];
  let next = 0;
  for (const node of wanted) {
    const old = present[next];
    if (!old || (keyOf(old) !== null && keyOf(old) !== keyOf(node))) {
      parent.insertBefore(node, old ?? null);
      continue;
    }
    next += 1;
    if (old === node) continue;
    if (old instanceof Element && node instanceof Element && isSame(old, node)) update(old, node);
    else if (!(old instanceof Text && node instanceof Text && old.data === node.data)) old.replaceWith(node);
  }
  for (const old of present.slice(next)) if (!wanted.includes(old)) old.remove();
}

/**
 * @param {Element} old
 * @param {Element} wanted
 */
function update(old, wanted) {
  for (const { name } of [...old.attributes])
    if (!wanted.hasAttribute(name) && !OWN_ATTRIBUTES.includes(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes)
    if (old.getAttribute(name) !== value && !OWN_ATTRIBUTES.includes(name)) old.setAttribute(name, value);
  show(old, [...wanted.childNodes]);
}

/**
 * @param {Element} one
 * @param {Element} other
 */
function isSame(one, other) {
  return one.tagName === other.tagName && keyOf(one) === keyOf(other);
}
