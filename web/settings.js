// The settings form. A number field is named as the request's field is.

import { byId } from "./dom.js";
import { showPane } from "./panes.js";
import { stored } from "./storage.js";

const form = byId("settings", HTMLFormElement);
const fields = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("[name]")]);

const values = () => Object.fromEntries(fields.map(({ name, value }) => [name, value]));

function applyTheme() {
  document.documentElement.dataset.theme = values().theme;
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
}

/** @param {import("./api.js").Model} model */
export function offerSettingsOf(model) {
  byId("system-field", HTMLElement).hidden = !model.chats;
  byId("thinking-field", HTMLElement).hidden = !model.switchesThinking;
}

/** Points at the first setting that is out of range, if there is one. */
export function checkSettings() {
  if (!form.checkValidity()) showPane("panel");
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
