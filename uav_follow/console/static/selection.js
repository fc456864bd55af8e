// Sends the operator's selections, and offers to use a box as drawn if the vehicle rejects or corrects it.

import { hideToast, showToast } from "./panel.js";

export class SelectionControl {
  /** `sendCommand(message)` resolves to the reply. */
  constructor(videoView, sendCommand) {
    Object.assign(this, { videoView, sendCommand });
    // Whether the selection in force is a box in which no person was recognized.
    this.isUnverified = false;
  }

  async select(selection) {
    // A second box in a row without a recognized person is accepted, for a person who has moved meanwhile.
    const isRepeated = this.videoView.offeredBox?.isRejected;
    hideToast();
    const { success, code, message } = await this.sendCommand({ type: "select", ...selection });
    if (success) this.isUnverified = false;
    if (code === "corrected") this.offerBox(selection, "Box moved onto the person", false);
    else if (success) return;
    else if (code !== "no_person") showToast(`Not selected: ${message}`);
    else if (!("width" in selection)) showToast("No person there. Zoom in, or drag a box around them");
    else if (isRepeated) this.insistOnBox(selection);
    else this.offerBox(selection, "Poor box: no person recognized in it", true);
  }

  offerBox(selection, text, isRejected) {
    const { videoView } = this, setOffer = (offer) => { videoView.offeredBox = offer; videoView.draw(); };
    showToast(text, {
      label: "Use my box",
      onClick: () => this.insistOnBox({ ...selection, stamp_s: videoView.frame.stamp_s }),
      onHide: () => setOffer(null),
    });
    setOffer({ ...selection, isRejected });
  }

  async insistOnBox(selection) {
    hideToast();
    const { success, message } = await this.sendCommand({ type: "select", ...selection, tolerance_px: 0 });
    this.isUnverified ||= success;
    showToast(success ? "Box used as drawn. Check the close-up" : `Not selected: ${message}`);
  }
}
