// Helpers for updating elements.

export const getElement = (id) => document.getElementById(id);

/** Skips unchanged text, because rewriting it would clear the operator's text selection. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setSeverity(element, severity) {
  if (severity) element.dataset.severity = severity;
  else delete element.dataset.severity;
}

/** Copies the text of `source`, and shows the outcome on `button`. */
export function copyText(source, button) {
  // navigator.clipboard requires HTTPS or localhost, and a tablet's connection is neither.
  getSelection().selectAllChildren(source);
  setText(button, document.execCommand("copy") ? "Copied" : "Selected");
  setTimeout(() => setText(button, "Copy"), 1500);
}
