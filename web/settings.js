// The settings form. A number field is named as the request's field is.

import { byId } from "./dom.js";
import { stored } from "./storage.js";

const form = byId("settings", HTMLFormElement);
const toggle = byId("panel-toggle", HTMLButtonElement);
const fields = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("[name]")]);

const values = () => Object.fromEntries(fields.map(({ name, value }) => [name, value]));

function applyTheme() {
  document.documentElement.dataset.theme = values().theme;
}

/**
 * On a narrow screen, shows either the panel or the chat.
 * @param {boolean} open
 */
export function showPanel(open) {
  document.body.classList.toggle("panel-open", open);
  toggle.ariaExpanded = String(open);
}

export function startSettings() {
  const saved = Object(stored.settings.read());
  for (const field of fields) {
    if (typeof saved[field.name] === "string") field.value = saved[field.name];
  }
  applyTheme();
  form.oninput = (event) => {
    // Only this field, as another tab may have changed the others.
    const { name, value } = /** @type {HTMLInputElement} */ (event.target);
    stored.settings.write({ ...Object(stored.settings.read()), [name]: value });
    applyTheme();
  };
  form.onsubmit = (event) => event.preventDefault();
  toggle.onclick = () => showPanel(toggle.ariaExpanded !== "true");
}

/** @param {import("./api.js").Model} model */
export function offerSettingsOf(model) {
  byId("system-field", HTMLElement).hidden = !model.chats;
  byId("thinking-field", HTMLElement).hidden = !model.switchesThinking;
}

/** Points at the first setting that is out of range, if there is one. */
export function checkSettings() {
  if (!form.checkValidity()) showPanel(true);
  return form.reportValidity();
}

export function readSettings() {
  const numbers = fields.filter(({ type, value }) => type === "number" && value !== "");
  const { system, thinking } = values();
  return {
    system: system.trim(),
    thinking: thinking ? thinking === "on" : null,
    sampling: Object.fromEntries(numbers.map(({ name, valueAsNumber }) => [name, valueAsNumber])),
  };
}
