// The operator's wording of the state, selected by state and reason code.

export const capitalize = (text) => (text ? text[0].toUpperCase() + text.slice(1) : "");
const ENGAGED_HEADLINES = {
  hovering: ["Following: hovering", "ok"],
  moving: ["Following: moving", "active"],
  coasting: ["Following: person hidden", "warn"],
  holding: ["Holding position", "warn"],
};
const UNTRACKED_TEXTS = {
  occluded: ["Person hidden", "waiting for them to reappear"],
  ambiguous: ["Not sure who it is", "a look-alike is near; wait, or pick again"],
  lost: ["Person lost", "still searching the video; their last position is kept"],
};
// These only restate that the person is not tracked.
const UNTRACKED_CODES = ["low_confidence", "target_lost", "target_ambiguous", "occlusion_timeout", "selection_changed"];
const MIN_CLIMB_MPS = 0.1;
const SELECTION_PROMPT = "tap a person in the video, or drag a box around them";
// The headline already conveys the first two, and the System panel the third.
const REDUNDANT_CODES = ["ready", "no_selection", "depth_off"];
const REASON_TEXTS = new Map([
  ["following", "keeping the person in view"],
  ["stream_off", "press Prepare before the pilot selects OFFBOARD"],
  ["distractor_near", "holding, because a look-alike was near"],
  ["long_absence", "holding, because the person was long out of sight"],
  ["prediction_mismatch", "holding, because the person is not where predicted"],
]);

/** Whether the controller waits for the operator to start PX4's setpoint stream. */
export const isStreamOff = (status) => Boolean(status?.reasons.some(({ code }) => code === "stream_off"));

function getReasonTexts(status, omittedCodes) {
  return (status?.reasons ?? []).filter(({ code }) => !omittedCodes.includes(code)).map(({ code, text }) => REASON_TEXTS.get(code) ?? text);
}

/** Returns the banner as [headline, reason, severity]. `isUnverified` is true for a box that was used as drawn. */
export function describeState({ status, track, plan, playback }, isUnverified) {
  if (playback?.state === "ended") return ["End of recording", "Press Restart, or drag the slider", "idle"];
  if (playback?.state === "paused") return ["Paused", track?.state === "tracking" ? "Press Play to continue" : `${capitalize(SELECTION_PROMPT)}, or press Play`, "idle"];
  const [headline, reasons, severity] = buildBanner(status, track, plan);
  const isDoubtful = isUnverified && track?.state === "tracking";
  const texts = isDoubtful ? ["no person was recognized in the box", ...getReasonTexts(status, [...REDUNDANT_CODES, "target_in_view"])] : reasons;
  return [headline, texts.filter(Boolean).map(capitalize).join(". "), isDoubtful && severity !== "error" ? "warn" : severity];
}

function buildBanner(status, track, plan) {
  if (!status) {
    const trackerText = track?.state === "tracking" ? "the person is tracked" : track ? SELECTION_PROMPT : "nor from the tracker";
    return ["No controller", ["no messages from the follow controller", trackerText], "error"];
  }
  const reasons = getReasonTexts(status, REDUNDANT_CODES);
  if (status.needs_confirmation && track?.state === "tracking") {
    return ["Is this the right person?", [reasons[0], "confirm, or pick again"], "warn"];
  }
  if (status.engaged) {
    const [headline, severity] = ENGAGED_HEADLINES[status.state];
    if (track?.state === "lost") return ["Holding: person lost", reasons, severity];
    return [status.state === "holding" && plan?.climb_mps >= MIN_CLIMB_MPS ? "Climbing in place" : headline, reasons, severity];
  }
  if (!track) return ["Not following", ["no messages from the tracker", ...reasons], "error"];
  if (track.state === "idle") return ["Pick a person", [SELECTION_PROMPT, ...getReasonTexts(status, [...REDUNDANT_CODES, "selection_changed"])], "idle"];
  if (track.state in UNTRACKED_TEXTS) {
    const [headline, explanation] = UNTRACKED_TEXTS[track.state];
    return [headline, [explanation, "not following", ...getReasonTexts(status, [...REDUNDANT_CODES, ...UNTRACKED_CODES])], "warn"];
  }
  const currentReasons = getReasonTexts(status, [...REDUNDANT_CODES, "selection_changed"]);
  if (!status.ready) return ["Not following", [...new Set([...currentReasons, track.problem])], "idle"];
  const isStopped = !["ready", "selection_changed"].includes(status.reasons[0].code);
  return [isStopped ? "Stopped" : "Ready to follow", [...currentReasons, "press Follow when the air is clear"], "idle"];
}

export function formatAge(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const COMPASS_POINTS = ["north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"];

/** Returns a distance and direction, such as "18 m north-east". */
export function formatBearing([fromEast, fromNorth], [toEast, toNorth]) {
  const east = toEast - fromEast, north = toNorth - fromNorth;
  const octant = Math.round(Math.atan2(east, north) / (Math.PI / 4));
  return `${Math.round(Math.hypot(east, north))} m ${COMPASS_POINTS[(octant + 8) % 8]}`;
}
