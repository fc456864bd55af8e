// The selected person's position card, and the list of people who were lost earlier.

import { copyText, getElement, setSeverity, setText } from "./dom.js";
import { formatAge, formatBearing } from "./status_text.js";

const SOURCE_PREFIXES = { simulated: "Simulated. ", assumed: "Assumed pose, so the error is unknown" };

/** The card shows `people.at(-1)`, and the list shows every person who is not selected. */
export function renderPositions(state, onForget) {
  const person = state.people.at(-1), earlierPeople = state.people.filter(({ is_selected }) => !is_selected);
  renderPerson(getElement("position"), person, state);
  getElement("open-earlier").hidden = !earlierPeople.length;
  setText(getElement("open-earlier"), `Last seen (${earlierPeople.length})`);
  if (!earlierPeople.length) getElement("earlier").hidden = true;
  const list = getElement("earlier-list");
  while (list.children.length > earlierPeople.length) list.lastElementChild.remove();
  while (list.children.length < earlierPeople.length) list.append(getElement("earlier-row").content.cloneNode(true));
  earlierPeople.reverse().forEach((earlier, index) => {
    renderPerson(list.children[index], earlier, state);
    list.children[index].querySelector(".forget").onclick = () => onForget(earlier.number);
  });
}

function renderPerson(card, person, { map, pose_source, isStale }) {
  const [title, coordinates, detail, copy] = ["h2", "output", "p", ".copy"].map((selector) => card.querySelector(selector));
  copy.disabled = !person?.coordinates_deg;
  copy.onclick = () => copyText(coordinates, copy);
  setSeverity(card, person && !person.is_visible && "warn");
  setText(title, person ? formatTitle(person) : "Position");
  setText(coordinates, person ? person.coordinates_deg?.map((degrees) => degrees.toFixed(6)).join(", ") ?? "No GPS position" : "–");
  setText(detail, person ? (SOURCE_PREFIXES[pose_source] ?? "") + formatDetail(person, !isStale && map.vehicle) : "Nobody has been located yet");
}

function formatTitle({ number, age_s, is_visible, is_selected }) {
  if (is_visible) return "Person's position";
  // After a restart, a computer without a real-time clock may be behind the stored time.
  const age = age_s < 0 ? "at an unknown time" : `${formatAge(age_s)} ago`;
  return is_selected ? `Last seen ${age}` : `Person ${number}, seen ${age}`;
}

function formatDetail({ radius_m, speed_mps, position, is_visible }, vehicle) {
  const radius = radius_m === null ? "" : `Within ${Math.max(Math.ceil(radius_m), 1)} m (95%)`;
  const speed = is_visible && radius ? ` · ${speed_mps.toFixed(1)} m/s` : "";
  return radius + speed + (vehicle && position ? `\n${formatBearing(vehicle.position, position)} of the drone` : "");
}
