// The Settings sheet: the shot and its parameters. The controller enforces their limits.

import { getElement, setText } from "./dom.js";
import { showToast } from "./panel.js";
import { clamp } from "./painter.js";

const RANGE_STEP_M = 2, HEIGHT_STEP_M = 2, ANGLE_STEP_DEG = 45, ORBIT_STEP_MPS = 0.5;
// Quick taps are coalesced into one request per period, within the server's rate limit.
const SEND_PERIOD_MS = 150;
// An accepted value is displayed for at most this long before the controller's plan shows it.
const CONFIRMATION_TIMEOUT_MS = 2000;
const SHOTS = {
  gated: "Hovers until the person nears the margin.",
  always: "Holds a range and faces the person.",
  aim: "Holds position and only points the camera.",
  angle: "Flies at an angle to the person's direction of travel, also sideways and backward.",
  orbit: "Circles the person, flying sideways.",
};
const CIRCLING_SHOTS = ["angle", "orbit"];
const ANGLE_NAMES = { 0: "Behind", 90: "Left", 180: "In front", [-90]: "Right", [-180]: "In front" };

// `step` returns the next value in a direction, or a string that says why there is none. A stepper is shown
// for its `shots`, or for all. `context` has the distance to the person and the height above home.
const STEPPERS = {
  follow_range_m: {
    label: "Range",
    shots: ["always", ...CIRCLING_SHOTS],
    format: (value) => (value ? `${value} m` : "Auto"),
    step({ follow_range_m: range, min_distance_m: minimum }, direction, { distanceM }) {
      // The first step from 0, which is automatic, starts at the current distance, so that it is small.
      const next = (range || Math.max(Math.round(distanceM), minimum + RANGE_STEP_M)) + direction * RANGE_STEP_M;
      return next > 200 ? "200 m is the longest range" : next < minimum ? 0 : next;
    },
    describe: ({ follow_range_m: range, min_distance_m: minimum, far_range_m: far }) =>
      (range && range < minimum ? `Min. distance holds the drone at ${minimum} m` : far && range > far ? `The camera's view allows ${Math.floor(far)} m` : ""),
  },
  follow_angle_deg: {
    label: "Angle",
    shots: ["angle"],
    format: (value) => ANGLE_NAMES[value] ?? `${Math.abs(value)}° ${value > 0 ? "left" : "right"}`,
    step: ({ follow_angle_deg: angle }, direction) => 180 - ((540 - ANGLE_STEP_DEG * (Math.round(angle / ANGLE_STEP_DEG) + direction)) % 360),
  },
  orbit_speed_mps: {
    label: "Orbit speed",
    shots: ["orbit"],
    format: (value) => `${value > 0 ? "↺" : value < 0 ? "↻" : ""} ${Math.abs(value)} m/s`,
    step({ orbit_speed_mps: speed, retreat_speed_mps: limit }, direction) {
      const next = clamp(speed + direction * ORBIT_STEP_MPS, -limit, limit);
      return next === speed ? `Sideways flight is limited to ${limit} m/s` : next;
    },
  },
  follow_height_m: {
    label: "Height",
    format: (value) => (value ? `${value} m` : "As is"),
    step({ follow_height_m: height }, direction, { heightM }) {
      if (direction > 0) return Math.max(height, Math.round(heightM)) + HEIGHT_STEP_M;
      return height ? (height - HEIGHT_STEP_M > heightM ? height - HEIGHT_STEP_M : 0) : "Only the pilot can descend";
    },
  },
  min_distance_m: {
    label: "Min. distance",
    format: (value) => `${value} m`,
    step({ min_distance_m: value, initial_min_distance_m: minimum, follow_range_m: range }, direction) {
      if (direction < 0) return value > minimum ? Math.max(value - 1, minimum) : `${minimum} m is the configured minimum`;
      return range && value + 1 > range ? `Cannot exceed the range, ${range} m` : value + 1;
    },
  },
  gate_margin: {
    label: "Margin",
    format: (value) => `${+(100 * value).toFixed(1)}%`,
    step({ gate_margin: value }, direction) {
      const next = clamp(+(value + 0.02 * direction).toFixed(3), 0.02, 0.4);
      return next === value ? "The margin is from 2% to 40%" : next;
    },
  },
};

const describeSetting = (name, value) => (name === "policy" ? `shot ${value}` : `${STEPPERS[name].label.toLowerCase()} ${STEPPERS[name].format(value)}`);

export class SettingsPanel {
  /** `sendCommand(message)` resolves to the reply. */
  constructor(sendCommand) {
    this.sendCommand = sendCommand;
    this.state = null;
    // The values of a shot that was chosen in flight. It is only previewed until the operator starts it.
    this.draft = null;
    // Values by name: not sent yet; requested but not in the plan yet; and set from this tab, across reloads.
    [this.unsent, this.pending, this.applied] = [{}, {}, JSON.parse(sessionStorage.getItem("settings") ?? "{}")];
    this.isSending = false;
    this.repliedMs = 0;
    for (const [name, { label }] of Object.entries(STEPPERS)) {
      const row = getElement("stepper-row").content.firstElementChild.cloneNode(true);
      row.dataset.name = name;
      setText(row.querySelector("span"), label);
      for (const button of row.querySelectorAll("button")) {
        button.ariaLabel = `${button.dataset.step > 0 ? "Increase" : "Decrease"} ${label.toLowerCase()}`;
        button.onclick = () => this.changeValues({ [name]: STEPPERS[name].step(this.values, Number(button.dataset.step), this.context) });
      }
      getElement("steppers").append(row);
    }
    for (const button of document.querySelectorAll("[data-policy]")) button.onclick = () => this.chooseShot(button.dataset.policy);
    getElement("start-shot").onclick = () => this.closeDraft(true);
    getElement("settings").querySelector(".close").addEventListener("click", () => this.closeDraft(false));
    getElement("restore").onclick = () => this.requestValues(this.applied);
    getElement("dismiss").onclick = () => this.storeApplied({});
  }

  /** The plan as the sheet displays it. */
  get values() {
    return { ...this.state.plan, ...this.pending, ...this.draft };
  }

  get context() {
    const { people, map: { vehicle } } = this.state, position = people.find(({ is_selected }) => is_selected)?.position;
    const distanceM = position && vehicle ? Math.hypot(...position.map((meters, axis) => meters - vehicle.position[axis])) : 0;
    return { distanceM, heightM: vehicle?.height_m ?? 0 };
  }

  chooseShot(policy) {
    const isInForce = policy === (this.pending.policy ?? this.state.plan.policy);
    this.draft = this.state.status.engaged && !isInForce ? { ...this.draft, policy } : null;
    this.changeValues(this.draft || isInForce ? {} : { policy });
  }

  changeValues(values) {
    if (this.draft) Object.assign(this.draft, values);
    else this.requestValues(values);
    this.render(this.state, true);
  }

  closeDraft(isAccepted) {
    const { draft } = this;
    this.draft = null;
    if (isAccepted && draft) this.changeValues(draft);
  }

  async requestValues(values) {
    Object.assign(this.pending, values);
    Object.assign(this.unsent, values);
    if (this.isSending) return;
    this.isSending = true;
    while (Object.keys(this.unsent).length) {
      const sent = this.unsent;
      this.unsent = {};
      const { success, message } = await this.sendCommand({ type: "set_parameters", values: sent });
      if (success) this.storeApplied({ ...this.applied, ...sent });
      else [this.pending, this.unsent] = [{}, {}];
      if (!success) showToast(`Not changed: ${message}`);
      await new Promise((resolve) => setTimeout(resolve, SEND_PERIOD_MS));
    }
    [this.isSending, this.repliedMs] = [false, performance.now()];
  }

  storeApplied(values) {
    this.applied = values;
    sessionStorage.setItem("settings", JSON.stringify(values));
  }

  render(state, isConnected) {
    const { plan } = state, isAvailable = Boolean(plan && isConnected);
    this.state = state;
    getElement("tuning").disabled = !isAvailable;
    if (!isAvailable) setText(getElement("shot-note"), isConnected ? "Unavailable: no messages from the controller." : "Unavailable: no link.");
    if (!isAvailable) return;
    const isConfirmed = Object.entries(this.pending).every(([name, value]) => plan[name] === value);
    if (!this.isSending && (isConfirmed || performance.now() - this.repliedMs > CONFIRMATION_TIMEOUT_MS)) this.pending = {};
    this.renderReset(plan);
    this.renderShot(this.values);
    for (const row of getElement("steppers").children) this.renderStepper(row, STEPPERS[row.dataset.name], this.values);
  }

  renderReset(plan) {
    const changed = Object.entries(this.applied).filter(([name, value]) => !(name in this.pending) && plan[name] !== value);
    const nowInForce = changed.map(([name]) => describeSetting(name, plan[name])).join(", ");
    getElement("reset").hidden = !changed.length;
    setText(getElement("reset-text"), `Settings were reset or changed elsewhere. Now: ${nowInForce}`);
  }

  renderShot({ policy, can_circle }) {
    for (const button of document.querySelectorAll("[data-policy]")) button.setAttribute("aria-pressed", button.dataset.policy === policy);
    let note = SHOTS[policy];
    if (CIRCLING_SHOTS.includes(policy) && can_circle === false) note = "This camera cannot face the person from every side, so the shot acts as Gated.";
    else if (CIRCLING_SHOTS.includes(policy)) note += " There is no obstacle avoidance: the purple area must be clear.";
    if (policy !== "gated" && !this.state.people.at(-1)?.is_selected) note += " Select a person to see the path.";
    setText(getElement("shot-note"), note);
    getElement("start-shot").hidden = !this.draft;
    setText(getElement("start-shot"), `Start ${policy}`);
    // A shot starts only once its path is on the map.
    const preview = this.state.shot?.preview, hasPath = preview && Object.entries(this.draft ?? {}).every(([name, value]) => preview[name] === value);
    getElement("start-shot").disabled = CIRCLING_SHOTS.includes(policy) && !hasPath;
  }

  renderStepper(row, { shots, format, step, describe }, values) {
    const notes = [describe?.(values)];
    row.hidden = Boolean(shots) && !shots.includes(values.policy) && !(row.dataset.name === "follow_range_m" && values.follow_range_m);
    setText(row.querySelector("output"), format(values[row.dataset.name]));
    for (const button of row.querySelectorAll("button")) {
      const next = step(values, Number(button.dataset.step), this.context);
      button.disabled = typeof next === "string";
      if (button.disabled) notes.push(next);
    }
    setText(row.querySelector("small"), notes.filter(Boolean).join(". "));
  }
}
