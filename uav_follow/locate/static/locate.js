// The page's entry point: it connects the server's state, the player, the views and the buttons.

import { copyText, getElement, setSeverity, setText } from "./console/dom.js";
import { Player, sendRequest } from "./player.js";
import { PeopleView, TrackMap, getPersonColor, renderLanes } from "./views.js";

const POLL_PERIOD_MS = 400, TOAST_MS = 5000;
const ZOOM_STEP = 1.6;

const fetchJson = async (path, parameters) => (await sendRequest("GET", path, parameters)).json();
const formatTime = (timeS) => `${Math.floor(timeS / 60)}:${(timeS % 60).toFixed(2).padStart(5, "0")}`;
const formatCoordinates = (last) => `${last.latitude_deg.toFixed(6)}, ${last.longitude_deg.toFixed(6)}`;

let state = await fetchJson("state", { index: 0 });
let isConnected = true, isClosed = false, isBaseMapRequested = false, toastTimer = null, stateRequestCount = 0;
// The frame index of each displayed stamp, because a click refers to the frame at its pointerdown.
const frameIndices = new Map();
const videoView = new PeopleView(getElement("video"), selectPerson);
const mapView = new TrackMap(getElement("map"), () => mapView.draw(state));
const player = new Player(state.duration_s, showFrame, showError);
const getActivePerson = () => state.people.find(({ number }) => number === videoView.activeNumber);

function showFrame(frame) {
  videoView.frame?.image.close();
  videoView.frame = { ...frame, size: state.size };
  frameIndices.set(frame.stamp_s, frame.index);
  if (!player.pending) getElement("scrubber").value = frame.stamp_s;
  renderVideo();
}

function showError({ message }) {
  setText(getElement("toast"), message);
  getElement("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { getElement("toast").hidden = true; }, TOAST_MS);
}

function selectPerson({ stamp_s: stampS, ...selection }) {
  player.seek(stampS);
  sendCommand("select", { ...selection, person: videoView.activeNumber, index: frameIndices.get(stampS) });
}

async function sendCommand(name, parameters) {
  getElement("toast").hidden = true;
  await sendRequest("POST", name, parameters).catch(showError);
  await refreshState();
}

async function refreshState() {
  const requestNumber = ++stateRequestCount;
  const response = await fetchJson("state", { index: videoView.frame?.index ?? 0 }).catch(() => null);
  if (requestNumber !== stateRequestCount) return;
  isConnected = Boolean(response);
  state = response ?? state;
  if (videoView.frame?.index === state.index) videoView.frame.boxes = state.boxes;
  renderPage();
  if (state.vehicle_path.length && !isBaseMapRequested) loadBaseMap().catch(showError);
}

async function loadBaseMap() {
  isBaseMapRequested = true;
  const baseMap = await fetchJson("base_map");
  if (!baseMap) return;
  const image = Object.assign(new Image(), { src: baseMap.url });
  await image.decode();
  mapView.baseMap = { image, bounds_m: baseMap.bounds_m };
}

/** Returns the headline, the detail and the severity. */
function getBanner() {
  const problem = state.people.find(({ problem }) => problem)?.problem;
  if (isClosed) return ["Closed", "You can close this tab.", "idle"];
  if (!isConnected) return ["No connection", "The locate command has stopped. See its terminal.", "error"];
  if (state.error) return ["Failed", state.error, "error"];
  if (state.activity === "saving") return ["Saving", state.files.join(", "), "active"];
  if (!getActivePerson()) return [`Select person ${videoView.activeNumber}`, "Find a frame that shows them. Click them, or drag a box around them. Scroll or pinch to zoom.", "idle"];
  if (state.activity === "tracking") return ["Tracking", "Forward and backward from each selection. You can keep working.", "active"];
  if (state.is_saved) return ["Saved", state.files.join(", "), "ok"];
  if (problem) return ["Some positions are missing", problem, "warn"];
  return ["Check the track, then save", "Where the box is wrong or missing, click the person again. Where they are gone, cut the track.", "ok"];
}

function renderPage() {
  const [headline, detail, severity] = getBanner();
  setText(getElement("headline"), headline);
  setText(getElement("detail"), detail);
  setSeverity(getElement("banner"), severity);
  Object.assign(getElement("progress"), { value: state.progress, hidden: state.activity === "idle" || !isConnected });
  getElement("save").disabled = !state.people.length || state.activity === "saving" || state.is_saved;
  getElement("add-person").disabled = !getActivePerson();
  renderLanes(getElement("lanes"), state, (number, timeS) => { activatePerson(number); player.seek(timeS); });
  renderPeople();
  renderVideo();
  mapView.draw(state);
}

function renderVideo() {
  const { frame } = videoView, person = getActivePerson();
  if (!frame) return;
  videoView.draw();
  Object.assign(getElement("video").dataset, { index: frame.index, boxes: JSON.stringify(frame.boxes) });
  setText(getElement("time"), `${formatTime(frame.stamp_s)} / ${formatTime(state.duration_s)}`);
  setText(getElement("play"), player.isPlaying ? "Pause" : "Play");
  const hasMark = Boolean(person?.selections.some(({ index }) => index === frame.index));
  getElement("stop-track").disabled = !person || hasMark;
  getElement("unselect").disabled = !hasMark;
}

/** Updates the rows in place, because replacing a button between pointerdown and pointerup loses its click. */
function renderPeople() {
  const list = getElement("people");
  while (list.children.length > state.people.length) list.lastElementChild.remove();
  while (list.children.length < state.people.length) list.append(getElement("person-template").content.firstElementChild.cloneNode(true));
  state.people.forEach(({ number, last }, position) => {
    const row = list.children[position], [activate, copy, remove] = row.children;
    const placeholder = state.activity === "tracking" ? "Tracking" : "No position";
    row.style.setProperty("--person-color", getPersonColor(number));
    setText(activate.firstChild, `Person ${number}`);
    setText(activate.lastChild, last ? `${formatCoordinates(last)}\nWithin ${Math.ceil(last.radius_m)} m, at ${formatTime(last.time_s)}\n${state.notice}`.trim() : placeholder);
    activate.setAttribute("aria-pressed", number === videoView.activeNumber);
    activate.onclick = () => activatePerson(number);
    Object.assign(copy, { disabled: !last, onclick: () => copyText(activate.lastChild, copy) });
    remove.onclick = () => sendCommand("remove", { person: number });
  });
}

function activatePerson(number) {
  videoView.activeNumber = number;
  renderPage();
}

function togglePlayback() {
  if (player.isPlaying) player.pause();
  else player.play();
}

async function closeSession() {
  if (state.people.length && !state.is_saved && !confirm("Close without saving?")) return;
  await sendRequest("POST", "close").catch(showError);
  isClosed = true;
  player.pause();
  document.body.dataset.closed = "";
  renderPage();
}

const getFrameQuery = () => ({ person: videoView.activeNumber, index: videoView.frame.index });
const clickHandlers = {
  play: togglePlayback,
  previous: () => player.stepFrames(-1),
  next: () => player.stepFrames(1),
  "zoom-in": () => videoView.transformView(ZOOM_STEP),
  "zoom-out": () => videoView.transformView(1 / ZOOM_STEP),
  "stop-track": () => sendCommand("stop", getFrameQuery()),
  unselect: () => sendCommand("remove", getFrameQuery()),
  "add-person": () => activatePerson(Math.max(...state.people.map(({ number }) => number)) + 1),
  "apply-camera": () => {
    const values = [...getElement("camera").querySelectorAll("input")].map(({ name, value }) => [name, value]);
    sendCommand("camera", { time_s: player.timeS, ...Object.fromEntries(values) });
  },
  save: () => sendCommand("save"),
  close: closeSession,
};
for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).onclick = handler;
getElement("video").addEventListener("pointerdown", () => player.pause());
Object.assign(getElement("scrubber"), { max: state.duration_s, oninput: ({ target }) => player.seek(target.valueAsNumber) });
addEventListener("keydown", (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (event.target.closest("#camera") || !(direction || event.key === " ")) return;
  event.preventDefault();
  if (!direction) togglePlayback();
  else if (event.shiftKey) player.seek(player.timeS + direction);
  else player.stepFrames(direction);
});

document.title = `${state.name}: locate`;
setText(getElement("notice"), state.notice);
getElement("notice").hidden = !state.notice;
player.seek(state.start_s);
while (!isClosed) {
  await refreshState();
  await new Promise((resolve) => setTimeout(resolve, POLL_PERIOD_MS));
}
