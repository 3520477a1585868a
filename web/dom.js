// Small helpers for building the page. Strings always become text nodes.

/** @typedef {Node | string} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} [properties]
 * @param {Iterable<Child>} [children]
 */
export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 * @returns {Kind}
 */
export function byId(id, kind) {
  const node = document.getElementById(id);
  if (!(node instanceof kind)) throw new Error(`The page has no #${id}.`);
  return node;
}

/**
 * Leaves equal text alone, which keeps a selection and keeps screen readers quiet.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Few enough digits to read at a glance.
 * @param {number} value
 */
export function shortNumber(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });
}

/** @param {string} text */
async function copyText(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Plain HTTP from another machine has only the old way.
  const focused = document.activeElement;
  const box = element("textarea", { className: "unseen", value: text, readOnly: true });
  document.body.append(box);
  box.select();
  const copied = document.execCommand("copy");
  box.remove();
  if (focused instanceof HTMLElement) focused.focus();
  if (!copied) throw new Error("The browser refused to copy.");
}

/**
 * @param {string} what Names the button for screen readers.
 * @param {() => string} text
 */
export function copyButton(what, text) {
  const label = ["Copy", element("span", { className: "unseen" }, [` ${what}`])];
  const button = element("button", { type: "button", className: "quiet" }, label);
  button.onclick = async () => {
    button.textContent = await copyText(text()).then(() => "Copied", () => "Cannot copy");
    setTimeout(() => button.replaceChildren(...label), 1500);
  };
  return button;
}
