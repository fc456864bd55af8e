// The gauges, the nodes' diagnostics, the toast, and the opening of sheets.

import { getElement, setSeverity, setText } from "./dom.js";
import { capitalize } from "./status_text.js";

const TOAST_MS = 5000, ACTION_TOAST_MS = 10000;
const SEVERITIES = [null, "warn", "error"];
// The banner already shows these nodes' warnings.
const BANNER_NODES = ["follow_controller", "tracker"];
let toastTimer = null;

export function renderGauge(id, text, severity) {
  setText(getElement(id), text ?? "–");
  setSeverity(getElement(id).parentElement, severity);
}

export function renderDiagnostics({ nodes, tracker_fps }) {
  const problems = nodes.filter(({ name, level }) => level > (BANNER_NODES.includes(name) ? 1 : 0));
  setSeverity(getElement("open-system"), SEVERITIES[Math.max(0, ...problems.map(({ level }) => level))]);
  setText(getElement("open-system"), problems.length ? `System (${problems.length})` : "System");
  if (getElement("system").hidden) return;
  const rows = [...problems.sort((first, second) => second.level - first.level), ...nodes.filter((node) => !problems.includes(node))];
  rows.push({ name: "tracking rate", text: `${Math.round(tracker_fps)} fps` });
  getElement("nodes").replaceChildren(...rows.map(({ name, level, text }) => {
    const [row, term, detail] = ["div", "dt", "dd"].map((tag) => document.createElement(tag));
    term.textContent = capitalize(name.replaceAll("_", " "));
    detail.textContent = capitalize(text);
    setSeverity(row, SEVERITIES[level]);
    row.append(term, detail);
    return row;
  }));
}

/** Shows a message for some seconds. `action` adds a button: { label, onClick, onHide }. */
export function showToast(text, action = null) {
  hideToast();
  setText(getElement("toast-text"), capitalize(text));
  setText(getElement("toast-action"), action?.label ?? "");
  getElement("toast-action").hidden = !action;
  getElement("toast-action").onclick = action?.onClick;
  getElement("toast").hidden = false;
  toastTimer = { id: setTimeout(hideToast, action ? ACTION_TOAST_MS : TOAST_MS), onHide: action?.onHide };
}

export function hideToast() {
  getElement("toast").hidden = true;
  clearTimeout(toastTimer?.id);
  toastTimer?.onHide?.();
  toastTimer = null;
}

for (const sheet of document.querySelectorAll(".sheet")) {
  getElement(`open-${sheet.id}`).onclick = () => { sheet.hidden = false; };
  sheet.querySelector(".close").onclick = () => { sheet.hidden = true; };
}
