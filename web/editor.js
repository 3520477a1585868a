// The form in which an earlier question is changed.

import { element } from "./dom.js";

/**
 * @param {string} question
 * @param {(question: string) => void} submit
 * @param {HTMLElement} opener Gets the focus back.
 */
export function questionEditor(question, submit, opener) {
  const rows = Math.max(3, question.split("\n").length);
  const box = element("textarea", { value: question, rows, dir: "auto", ariaLabel: "Question" });
  const cancel = () => {
    form.remove();
    opener.focus();
  };
  const form = element("form", { className: "editor" }, [
    box,
    element("small", {}, ["Starts a new chat, and keeps this one."]),
    element("button", { type: "button", onclick: cancel }, ["Cancel"]),
    element("button", { className: "primary" }, ["Ask again"]),
  ]);
  form.onsubmit = (event) => {
    event.preventDefault();
    submit(box.value);
  };
  form.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") cancel();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  return form;
}
