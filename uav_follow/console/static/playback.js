// A replay's controls: play, pause and the position slider.

import { getElement, setText } from "./dom.js";
import { showToast } from "./panel.js";

const SEEK_PERIOD_MS = 300;
// After a seek, the slider keeps its value for this long, until the replay reports its new position.
const SEEK_SETTLING_MS = 1500;

const formatClock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

export class PlaybackControls {
  constructor(sendCommand) {
    this.playback = this.seekTimer = null;
    this.movedMs = -Infinity;
    const slider = getElement("seek");
    const sendRequest = async (request) => {
      const { success, message } = await sendCommand({ type: "playback", ...request });
      if (!success) showToast(`Not changed: ${message}`);
    };
    getElement("play").onclick = () => {
      const { state } = this.playback;
      sendRequest(state === "ended" ? { paused: false, position_s: 0 } : { paused: state === "playing" });
    };
    slider.oninput = () => {
      this.movedMs = performance.now();
      this.seekTimer ??= setTimeout(() => {
        this.seekTimer = null;
        sendRequest({ paused: true, position_s: slider.valueAsNumber });
      }, SEEK_PERIOD_MS);
    };
  }

  render(playback, isConnected) {
    const slider = getElement("seek");
    this.playback = playback;
    getElement("playback").hidden = !playback;
    if (!playback) return;
    getElement("play").disabled = slider.disabled = !isConnected;
    setText(getElement("play"), { playing: "Pause", paused: "Play", ended: "Restart" }[playback.state]);
    slider.max = playback.duration_s;
    if (performance.now() - this.movedMs > SEEK_SETTLING_MS) slider.value = playback.position_s;
    setText(getElement("clock"), `${formatClock(slider.valueAsNumber)} / ${formatClock(playback.duration_s)}`);
  }
}
