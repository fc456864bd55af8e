// The video, with its overlay.

import { ImageView } from "./image_view.js";
import { createCircle, measureSpan, createRectangle } from "./painter.js";

const TRACK_STATE_STYLES = {
  tracking: ["#3dff7a", "Target"],
  occluded: ["#ffc21a", "Occluded"],
  ambiguous: ["#ffc21a", "Ambiguous"],
  lost: ["#ff5a5a", "Lost"],
  unconfirmed: ["#ffc21a", "Confirm"],
  unverified: ["#ffc21a", "Unverified"],
};
const PATH_COLOR = "#ffe600", PEOPLE_COLOR = "#4de1ff", MOVER_COLOR = "#ff8af0";
const MOVER_ARROW_S = 0.7;
const MIN_SPEED_MPS = 0.1, MIN_YAW_RATE_DPS = 3;

const containsCenter = ([left, top, width, height], [x, y, w, h]) =>
  Math.abs(x + w / 2 - left - width / 2) < width / 2 && Math.abs(y + h / 2 - top - height / 2) < height / 2;
// Tested in both directions, because a mover's box also includes the shadow.
const isSameObject = (first, second) => containsCenter(first, second) || containsCenter(second, first);

export class VideoView extends ImageView {
  constructor(canvas, onSelect, onZoom) {
    super(canvas, onSelect, onZoom);
    this.layers = { people: true, movers: true, margin: null };
    // Why a tracked target is not shown as certain: null, "unconfirmed" or "unverified".
    this.caveat = null;
    // A box that the operator drew, and may still insist on.
    this.offeredBox = null;
  }

  /** `bytes` holds two JPEGs: the image, then the close-up. */
  async showFrame(header, bytes) {
    const parts = [bytes.slice(0, header.jpeg_bytes), bytes.slice(header.jpeg_bytes)].map((part) => new Blob([part]));
    const [image, closeUp] = await Promise.all(parts.map((part) => (part.size ? createImageBitmap(part) : null)));
    this.frame?.image.close();
    this.frame?.closeUp?.close();
    this.frame = { ...header, image, closeUp };
    this.draw();
    Object.assign(this.painter.canvas.dataset, { stamp: header.stamp_s, width: image.width });
  }

  drawOverlay() {
    const { painter, frame, offeredBox } = this;
    if (this.layers.margin) this.drawMargin(this.layers.margin);
    const [people, movers] = ["people", "movers"].map((layer) =>
      frame[layer].filter((detection) => this.layers[layer] && !(frame.box && isSameObject(detection, frame.box))));
    for (const detection of movers) this.drawMover(detection, people.find((person) => isSameObject(detection, person)));
    for (const detection of people) this.drawBox(detection, PEOPLE_COLOR, 2);
    const path = frame.path.map(([x, y]) => [this.left + x * this.width, this.top + y * this.height]);
    if (path.length > 1 && measureSpan(path) > 12) painter.drawArrow(path, { color: PATH_COLOR, width: 3 });
    if (frame.box) this.drawTarget();
    if (frame.motion) this.drawMotion(frame.motion);
    if (offeredBox) this.drawBox([offeredBox.x, offeredBox.y, offeredBox.width, offeredBox.height], "#fff", 2, [6, 4]);
  }

  /** The part of the canvas that the image covers, which the close-up and the dial stay inside. */
  get visibleArea() {
    const { painter } = this;
    return { left: Math.max(this.left, 0), top: Math.max(this.top, 0), width: Math.min(this.width, painter.width), height: Math.min(this.height, painter.height) };
  }

  drawMargin(fraction) {
    const [insetX, insetY] = [this.width * fraction, this.height * fraction];
    const inner = createRectangle(this.left + insetX, this.top + insetY, this.width - 2 * insetX, this.height - 2 * insetY);
    this.painter.drawPath(inner, { color: "#fff", width: 2, dash: [12, 10], halo: 2 });
  }

  /** A mover that coincides with a person's box gets only the velocity arrow. */
  drawMover(detection, person) {
    const [x, y, width, height] = this.toScreen(person ?? detection);
    const center = [x + width / 2, y + height / 2], radius = Math.hypot(width, height) / 2 + 5;
    if (!person) this.painter.drawPath(createCircle(center, radius), { color: MOVER_COLOR, halo: 2 });
    const [right, down] = detection.slice(4), speed = Math.hypot(right, down), lengthPx = speed * this.scale * MOVER_ARROW_S;
    const toArrowPoint = (distance) => [center[0] + (right / speed) * distance, center[1] + (down / speed) * distance];
    if (lengthPx > 4) this.painter.drawArrow([toArrowPoint(radius), toArrowPoint(radius + Math.min(lengthPx, 60))], { color: MOVER_COLOR, width: 2, halo: 2 });
  }

  drawTarget() {
    const { painter, frame, visibleArea: area } = this;
    const [color, label] = TRACK_STATE_STYLES[(frame.state === "tracking" && this.caveat) || frame.state] ?? TRACK_STATE_STYLES.lost;
    this.drawBox(frame.box, color, 4);
    if (!frame.closeUp) return;
    const side = Math.min(area.height * 0.25, 170), [boxX, boxY] = this.toScreen(frame.box);
    const bottom = area.top + area.height - 12 - side;
    // The close-up moves to the top if it would cover the target.
    const x = area.left + 12, y = boxX < x + side + 20 && boxY > area.top + area.height / 2 ? area.top + 12 : bottom;
    painter.context.drawImage(frame.closeUp, x, y, side, side);
    painter.drawPath(createRectangle(x, y, side, side), { color, width: 3 });
    painter.drawText(label, x, y === bottom ? y - 14 : y + side + 16, { color, align: "left" });
  }

  /** Draws the commanded motion as a top-down dial, with the camera's heading up. */
  drawMotion({ right_mps: right, forward_mps: forward, climb_mps: climb, yaw_rate_dps: yawRate }) {
    const { painter, visibleArea: area } = this;
    const radius = Math.min(area.height * 0.12, 80), speed = Math.hypot(right, forward);
    const center = [area.left + area.width - radius - 14, area.top + area.height - radius - 14];
    const toDialPoint = (angle, fraction) => [center[0] + fraction * radius * Math.sin(angle), center[1] - fraction * radius * Math.cos(angle)];
    const labels = [];
    painter.drawPath(createCircle(center, radius), { color: "#fff", fill: "#0c1420d9", halo: 2 });
    if (speed >= MIN_SPEED_MPS) {
      const angle = Math.atan2(right, forward);
      painter.drawArrow([toDialPoint(angle, -0.5), toDialPoint(angle, 0.2)], { color: "#fff", width: radius / 6 });
      const direction = ["Forward", "Right", "Back", "Left"][(Math.round(angle / (Math.PI / 2)) + 4) % 4];
      labels.push(`${direction} ${speed.toFixed(1)} m/s`);
    } else {
      painter.drawPath(createCircle(center, radius / 7), { fill: "#fff", halo: 0 });
    }
    if (Math.abs(yawRate) >= MIN_YAW_RATE_DPS) {
      const arc = [-0.5, -0.25, 0, 0.25, 0.5, 0.6].map((angle) => toDialPoint(-Math.sign(yawRate) * angle, 0.78));
      painter.drawArrow(arc, { color: "#fff", width: 4 });
      labels.push(yawRate > 0 ? "Turning left" : "Turning right");
    }
    if (climb >= MIN_SPEED_MPS) labels.push(`↑ Climbing ${climb.toFixed(1)} m/s`);
    (labels.length ? labels : ["Hovering"]).forEach((label, row) => {
      painter.drawText(label, center[0] + radius, center[1] - radius - 15 - 21 * row, { color: "#fff", size: 16, align: "right" });
    });
  }
}
