// The page's entry point: it connects the sockets, the views and the buttons.

import { ReconnectingSocket, tokenStore } from "./socket.js";
import { getElement, setSeverity, setText } from "./dom.js";
import { MapView } from "./map_view.js";
import { hideToast, renderGauge, renderDiagnostics, showToast } from "./panel.js";
import { PlaybackControls } from "./playback.js";
import { renderPositions } from "./positions.js";
import { SelectionControl } from "./selection.js";
import { SettingsPanel } from "./settings.js";
import { VideoView } from "./video_view.js";
import { formatAge, describeState, isStreamOff } from "./status_text.js";

const LINK_TIMEOUT_S = 1.5, VIDEO_TIMEOUT_S = 1.2;
// Each is 2 s longer than the server's timeout for the vehicle's reply.
const REPLY_TIMEOUT_MS = 4000, SELECTION_TIMEOUT_MS = 12000;
const RATE_WINDOW_S = 2, LATENCY_WARNING_S = 0.5;
const STOP_RETRY_MS = 500, BUTTON_ZOOM = 3;
const SOURCE_LABELS = { simulated: "Simulated", assumed: "Assumed pose" };
const getTimeS = () => performance.now() / 1000;

let state = null, stateReceivedS = -Infinity, frameReceivedS = -Infinity, connectedS = getTimeS(), isViewerLimitReached = false;
// Set if this address now serves a different vehicle from the one that the page first connected to.
let otherVehicleName = null;
let frameTimesS = [], frameHeader = null, baseMapKey = null, nextId = 0;
// The id of a Stop command that has no reply yet.
let pendingStopId = null;
const replyResolvers = new Map();

const videoView = new VideoView(getElement("video"), (selection) => selectionControl.select(selection), (zoom) => {
  setText(getElement("zoom-video"), zoom > 1 ? `${zoom.toFixed(1)}× ✕` : "Zoom");
});
const mapViews = ["map", "preview"].map((id) => new MapView(getElement(id), () => state && renderMaps(getAgedState())));
const selectionControl = new SelectionControl(videoView, sendCommand);
const settingsPanel = new SettingsPanel(sendCommand), playbackControls = new PlaybackControls(sendCommand);
const controlSocket = new ReconnectingSocket("control", { receiveTimeoutMs: 2500, getToken: tokenStore.get, onMessage: handleControlMessage, onRejected: handleRejection });
const videoSocket = new ReconnectingSocket("video", { receiveTimeoutMs: 6000, getToken: tokenStore.get, onMessage: handleVideoMessage });
const isLinkUp = () => getTimeS() - stateReceivedS < LINK_TIMEOUT_S;
const isPaused = () => Boolean(state?.playback) && state.playback.state !== "playing";
const getAuthorization = () => ({ Authorization: `Bearer ${encodeURIComponent(tokenStore.get())}` });

function handleControlMessage(message) {
  if (message.type === "trails") mapViews.forEach(({ trails }) => Object.assign(trails, message.trails));
  if (message.type === "reply") handleReply(message);
  if (message.type !== "state") return;
  if (state && message.vehicle !== state.vehicle) return disconnectFrom(message.vehicle);
  // The first frame after a pause takes a moment.
  if (isPaused()) frameReceivedS = getTimeS();
  [state, stateReceivedS, isViewerLimitReached] = [message, getTimeS(), false];
  getElement("login").hidden = true;
  renderPage();
  updateBaseMap();
  // Stop cannot be pressed on a hidden page, so its heartbeat omits the time and is not forwarded.
  controlSocket.send(document.hidden ? { type: "alive" } : { type: "alive", state_time_s: state.time_s, shot_preview: settingsPanel.draft });
}

/** Downloads the base map whenever home or the geofence has changed. */
async function updateBaseMap() {
  const key = state.home_deg && state.plan && JSON.stringify([state.home_deg, state.map.home?.map(Math.round), state.plan.geofence_radius_m]);
  if (!key || key === baseMapKey) return;
  baseMapKey = key;
  mapViews.forEach((view) => { view.baseMap = null; });
  try {
    const response = await fetch("base_map", { headers: getAuthorization() });
    if (!response.ok) showToast(await response.text());
    if (response.status !== 200) return;
    const baseMap = { image: await createImageBitmap(await response.blob()), bounds_m: JSON.parse(response.headers.get("Map-Bounds")) };
    if (key === baseMapKey) mapViews.forEach((view) => { view.baseMap = baseMap; });
  } catch {
    baseMapKey = null;
  }
}

/** Two vehicles on one machine may swap ports on restart, and commands must not reach the wrong one. */
function disconnectFrom(vehicle) {
  [otherVehicleName, stateReceivedS, pendingStopId] = [vehicle, -Infinity, null];
  controlSocket.close();
  videoSocket.close();
  renderPage();
}

function handleReply(reply) {
  if (reply.id === pendingStopId && reply.success) {
    pendingStopId = null;
    renderPage();
  }
  replyResolvers.get(reply.id)?.(reply);
}

async function handleVideoMessage(message, socket) {
  videoSocket.send("received");
  if (!(message instanceof ArrayBuffer)) {
    frameHeader = message;
    return;
  }
  await videoView.showFrame(frameHeader, message);
  frameTimesS.push((frameReceivedS = getTimeS()));
  if (!getElement("alarm").hidden) renderPage();
  if (socket === videoSocket.socket) videoSocket.send("drawn");
}

function handleRejection(cause) {
  isViewerLimitReached = cause === "viewer_limit";
  if (isViewerLimitReached) return;
  setText(getElement("login-error"), tokenStore.get() ? "That token is wrong." : "");
  getElement("login").hidden = false;
  getElement("token").focus();
}

/** Sends a command with the displayed state's time, by which the server drops delayed commands. Resolves to the reply. */
function sendCommand(message) {
  const id = nextId++;
  return new Promise((resolve) => {
    const isSent = isLinkUp() && controlSocket.send({ ...message, id, state_time_s: state.time_s });
    replyResolvers.set(id, resolve);
    const timeoutMs = message.type === "select" ? SELECTION_TIMEOUT_MS : REPLY_TIMEOUT_MS;
    setTimeout(resolve, isSent ? timeoutMs : 0, { success: false, message: isSent ? "there was no reply" : "there is no link" });
  }).finally(() => replyResolvers.delete(id));
}

async function runCommand(command, failurePrefix) {
  hideToast();
  const { success, message } = await sendCommand(command);
  if (!success) showToast(`${failurePrefix}: ${message}`);
}

/** Sends Stop over the control socket and over HTTP, and retries until either succeeds. */
function requestStop() {
  const id = (pendingStopId = nextId++);
  const sendAttempt = () => {
    if (pendingStopId !== id) return;
    controlSocket.send({ type: "stop", id });
    // Without a timeout, hung requests would exhaust the browser's connection limit.
    fetch("stop", { method: "POST", headers: getAuthorization(), signal: AbortSignal.timeout?.(3 * STOP_RETRY_MS) })
      .then((response) => response.json())
      .then((reply) => handleReply({ ...reply, id }))
      .catch(() => {});
    setTimeout(sendAttempt, STOP_RETRY_MS);
  };
  sendAttempt();
  renderPage();
}

/** Returns why the video is unreliable as [title, detail], or null. */
function getAlarm() {
  if (otherVehicleName) return ["Another vehicle", `This address now belongs to ${otherVehicleName}. Reload the page to use it.`];
  if (isViewerLimitReached) return ["Console full", "Too many pages are open. Close one."];
  if (state?.playback?.state === "ended" || (isPaused() && isLinkUp())) return null;
  if (!isLinkUp() && state) return ["No link", `No messages for ${formatAge(getTimeS() - stateReceivedS)}. Reconnecting.`];
  if (!isLinkUp()) return getTimeS() - connectedS > LINK_TIMEOUT_S ? ["No link", "Connecting."] : null;
  if (!videoView.frame) return getTimeS() - connectedS > 2 * LINK_TIMEOUT_S ? ["No video", "No frames received from the camera."] : null;
  if (getTimeS() - frameReceivedS > VIDEO_TIMEOUT_S) return ["Video frozen", `The last frame is ${formatAge(getTimeS() - frameReceivedS)} old.`];
  return videoView.frame.frozen ? ["Video frozen", "The camera is repeating one image."] : null;
}

function getBanner() {
  if (isLinkUp()) return describeState(state, selectionControl.isUnverified);
  if (!state) return ["Connecting", "Looking for the vehicle", "idle"];
  if (state.playback?.state === "ended") return ["End of recording", "The replay has exited", "idle"];
  if (state.playback) return ["No link", "The replay is unreachable", "error"];
  if (state.plan?.requires_heartbeat) return ["No link", "Without a console the drone stops following after 3 s, and holds", "error"];
  return ["No link", state.status?.engaged ? "The drone may still be following. The pilot can take over" : "The drone was not following", "error"];
}

function renderPage() {
  const isConnected = isLinkUp(), alarm = getAlarm(), [headline, reason, severity] = getBanner();
  document.body.dataset.link = isConnected ? "up" : "down";
  setText(getElement("headline"), headline);
  setText(getElement("reason"), reason);
  setSeverity(getElement("banner"), severity);
  getElement("alarm").hidden = !alarm;
  setText(getElement("alarm-title"), alarm?.[0] ?? "");
  setText(getElement("alarm-detail"), alarm?.[1] ?? "");
  renderButtons(isConnected, !alarm && Boolean(videoView.frame));
  if (!state) return;
  setText(getElement("vehicle"), state.vehicle);
  document.title = `${state.vehicle} console`;
  getElement("dry-run").hidden = !state.plan?.dry_run;
  getElement("source").hidden = !(state.pose_source in SOURCE_LABELS);
  setText(getElement("source"), SOURCE_LABELS[state.pose_source] ?? "");
  renderGauges(!alarm && !isPaused());
  const agedState = getAgedState();
  renderPositions(agedState, (number) => confirm(`Delete the last position of person ${number}?`) && runCommand({ type: "forget", number }, "Not deleted"));
  renderMaps(agedState);
  renderDiagnostics(state);
  settingsPanel.render(state, isConnected);
  playbackControls.render(state.playback, isConnected);
  videoView.layers.margin = state.plan?.gate_margin;
  const caveat = state.status?.needs_confirmation ? "unconfirmed" : selectionControl.isUnverified ? "unverified" : null;
  if (caveat !== videoView.caveat) Object.assign(videoView, { caveat }).draw();
}

/** Returns the state as of now: while no message arrives, positions keep ageing and the vehicle's is unknown. */
function getAgedState() {
  const isStale = !isLinkUp(), elapsedS = isPaused() ? 0 : getTimeS() - stateReceivedS;
  const people = state.people.map((person) => ({ ...person, age_s: person.age_s + elapsedS, is_visible: person.is_visible && !isStale }));
  return { ...state, people, isStale };
}

function renderMaps(agedState) {
  for (const view of mapViews) view.draw(agedState);
  const [{ isViewManual, isGeofenceInView }] = mapViews;
  setText(getElement("zoom"), isViewManual || isGeofenceInView ? "Recenter" : "Geofence");
}

function renderButtons(isConnected, hasVideo) {
  const status = isConnected ? state.status : null;
  const isFollowing = status?.engaged && !status.needs_confirmation;
  getElement("follow").disabled = !(status?.ready && hasVideo) || isFollowing || pendingStopId !== null;
  setText(getElement("follow-label"), isFollowing ? "Following" : status?.needs_confirmation ? "Confirm" : "Follow");
  let note = status?.needs_confirmation ? "This is the right person" : "The drone may move at once";
  if (getElement("follow").disabled) note = !isConnected ? "No link" : !hasVideo ? "Needs live video" : state.track?.state === "idle" ? "Pick a person first" : "Not ready";
  if (state?.playback?.state === "ended") [getElement("follow").disabled, note] = [true, "End of recording"];
  else if (isFollowing) note = state.plan?.requires_heartbeat ? "While a console stays open" : "Engaged from elsewhere";
  if (isStreamOff(status)) {
    getElement("follow").disabled = false;
    setText(getElement("follow-label"), "Prepare");
    note = "Lets the pilot select OFFBOARD";
  }
  setText(getElement("follow-note"), note);
  setText(getElement("stop-note"), pendingStopId === null ? "Holds position · Space or Esc" : "Sending, no answer yet");
  getElement("clear").disabled = !isConnected || (state.track?.state ?? "idle") === "idle";
}

function renderGauges(hasVideo) {
  const { autopilot, battery, map: { vehicle } } = state;
  const latencyS = hasVideo ? videoView.frame?.latency_s : null;
  frameTimesS = frameTimesS.filter((time) => getTimeS() - time < RATE_WINDOW_S);
  renderGauge("mode", autopilot ? (autopilot.armed ? autopilot.mode : "Disarmed") : "No link", !autopilot && "error");
  renderGauge("battery", battery === null ? null : `${Math.round(100 * battery)}%`, battery !== null && battery < 0.35 && (battery < 0.25 ? "error" : "warn"));
  renderGauge("height", vehicle?.height_m == null ? null : `${Math.round(vehicle.height_m)} m`);
  renderGauge("fps", `${Math.round(frameTimesS.length / RATE_WINDOW_S)} fps`);
  renderGauge("latency", latencyS ? `${10 * Math.round(100 * latencyS)} ms` : null, latencyS > LATENCY_WARNING_S && "warn");
}

function connect() {
  connectedS = getTimeS();
  controlSocket.open();
  updateVideoSocket();
}

function updateVideoSocket() {
  if (document.hidden || otherVehicleName) videoSocket.close();
  else videoSocket.open();
}

getElement("follow").onclick = () =>
  isStreamOff(state.status)
    ? runCommand({ type: "prepare" }, "Not prepared")
    : runCommand({ type: "follow", selection: state.track?.selection }, "Not following");
getElement("clear").onclick = () => runCommand({ type: "clear" }, "Not cleared");
// On pointerdown, so that a finger that slides off still stops. A click with `detail` 0 is from the keyboard.
getElement("stop").onpointerdown = requestStop;
getElement("stop").onclick = ({ detail }) => detail || requestStop();
getElement("zoom").onclick = () => {
  const [view] = mapViews;
  Object.assign(view, { isGeofenceInView: !(view.isGeofenceInView || view.isViewManual), isViewManual: false });
};
getElement("zoom-video").onclick = () => (videoView.zoom > 1 ? videoView.resetZoom() : videoView.transformView(BUTTON_ZOOM));
getElement("open-settings").addEventListener("click", () => Object.assign(mapViews[1], { view: null, isViewManual: false }));
for (const name of ["people", "movers"]) {
  getElement(`show-${name}`).onchange = ({ target }) => { videoView.layers[name] = target.checked; };
}
// Space must not also activate the focused button, which may be Follow.
for (const type of ["keydown", "keyup"]) {
  addEventListener(type, (event) => {
    if (!getElement("login").hidden || ![" ", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (type === "keydown" && !event.repeat) requestStop();
  }, true);
}
getElement("login").onsubmit = (event) => {
  event.preventDefault();
  tokenStore.set(getElement("token").value);
  getElement("token").value = "";
  setText(getElement("login-error"), "");
  connect();
};
addEventListener("hashchange", () => { tokenStore.importFromUrl(); connect(); });
document.addEventListener("visibilitychange", updateVideoSocket);
setInterval(() => getTimeS() - stateReceivedS > 0.3 && renderPage(), 250);
tokenStore.importFromUrl();
connect();
