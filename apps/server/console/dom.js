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

/**
 * Makes an element show these children. What is there already stays, and so do focus, selection and scrolling.
 * An element keeps its listeners, so one whose listeners may differ needs a `data-key` that says so.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function show(parent, ...children) {
  const [present, wanted] = [[...parent.childNodes], nodes(children)];
  wanted.forEach((node, position) => {
    const old = present[position];
    if (!old) parent.append(node);
    else if (old instanceof Element && node instanceof Element && isSame(old, node)) {
      for (const { name } of [...old.attributes])
        if (!node.hasAttribute(name) && name !== "aria-disabled") old.removeAttribute(name);
      for (const { name, value } of node.attributes)
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      show(old, [...node.childNodes]);
    } else if (!(old instanceof Text && node instanceof Text && old.data === node.data)) old.replaceWith(node);
  });
  for (const old of present.slice(wanted.length)) old.remove();
}

/**
 * @param {Element} one
 * @param {Element} other
 */
function isSame(one, other) {
  return one.tagName === other.tagName && one.getAttribute("data-key") === other.getAttribute("data-key");
}
