// A zoomable image on a canvas, in which a tap or a dragged box makes a selection.

import { Gestures } from "./gestures.js";
import { Painter, clamp, createRectangle } from "./painter.js";

const MAX_ZOOM = 10;
// The distance on the screen by which a tap may miss its target: half of a 44 px touch target for a finger.
const TOUCH_TOLERANCE_PX = 22, MOUSE_TOLERANCE_PX = 12;

/**
 * Set `frame` to `{ image, size: [width, height], stamp_s }` and call `draw`. `size` is the original
 * resolution, which selections refer to. Subclasses draw over the image in `drawOverlay`.
 * `onSelect` receives `{ x, y, tolerance_px, stamp_s }`, with `width` and `height` for a box.
 */
export class ImageView {
  constructor(canvas, onSelect, onZoom = () => {}) {
    this.painter = new Painter(canvas, { halo: "#000", background: "#0c1420" });
    this.onZoom = onZoom;
    this.frame = null;
    this.zoom = 1;
    // The image point at the canvas's center, in fractions of the image's size.
    this.center = [0.5, 0.5];
    this.gestures = new Gestures(canvas, {
      onTransform: (ratio, from, to) => this.transformView(ratio, from, to),
      onStrokeStart: (stroke) => { stroke.stamp_s = this.frame?.stamp_s; },
      onStrokeMove: () => this.draw(),
      onStrokeEnd: (stroke) => {
        const selection = stroke.stamp_s !== undefined && this.buildSelection(stroke);
        this.draw();
        if (selection) onSelect(selection);
      },
    });
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  /** A tap refers to the frame displayed at pointerdown, and a box to the frame displayed at pointerup. */
  buildSelection({ from, to, isDrag, pointerType, stamp_s }) {
    const [width, height] = this.frame.size, [[x, y], [endX, endY]] = [this.toImage(from), this.toImage(to)];
    const tolerance_px = (pointerType === "touch" ? TOUCH_TOLERANCE_PX : MOUSE_TOLERANCE_PX) / this.scale;
    if (!isDrag) return x >= 0 && y >= 0 && x < width && y < height && { x, y, tolerance_px, stamp_s };
    const size = { width: Math.abs(endX - x), height: Math.abs(endY - y) };
    return { x: Math.min(x, endX), y: Math.min(y, endY), ...size, tolerance_px, stamp_s: this.frame.stamp_s };
  }

  /** Zooms by `ratio`, and moves the image point at the screen point `from` to `to`. */
  transformView(ratio, from = [this.painter.width / 2, this.painter.height / 2], to = from) {
    if (!this.frame) return;
    const anchor = this.toImage(from), zoom = clamp(this.zoom * ratio, 1, MAX_ZOOM), scale = (this.scale * zoom) / this.zoom;
    const canvasSize = [this.painter.width, this.painter.height];
    this.center = anchor.map((pixel, axis) => (pixel - (to[axis] - canvasSize[axis] / 2) / scale) / this.frame.size[axis]);
    this.zoom = zoom;
    this.draw();
    this.onZoom(zoom);
  }

  resetZoom() {
    this.transformView(1 / MAX_ZOOM);
  }

  draw() {
    const { painter, frame } = this;
    if (!frame) return;
    painter.beginFrame();
    this.updateLayout();
    painter.context.drawImage(frame.image, this.left, this.top, this.width, this.height);
    this.drawOverlay();
    if (!this.gestures.stroke?.isDrag) return;
    const { from: [x, y], to: [endX, endY] } = this.gestures.stroke;
    painter.drawPath(createRectangle(x, y, endX - x, endY - y), { color: "#fff", width: 3 });
  }

  drawOverlay() {}

  /** Computes the image's rectangle on the screen, which leaves no margin on an axis that it overfills. */
  updateLayout() {
    const { painter, frame: { size } } = this, canvasSize = [painter.width, painter.height];
    this.scale = this.zoom * Math.min(painter.width / size[0], painter.height / size[1]);
    const extent = size.map((side) => side * this.scale);
    this.center = this.center.map((fraction, axis) => {
      const minFraction = Math.min(canvasSize[axis] / extent[axis] / 2, 0.5);
      return clamp(fraction, minFraction, 1 - minFraction);
    });
    [this.width, this.height] = extent;
    [this.left, this.top] = extent.map((side, axis) => canvasSize[axis] / 2 - this.center[axis] * side);
  }

  toImage([x, y]) {
    return [(x - this.left) / this.scale, (y - this.top) / this.scale];
  }

  toScreen([x, y, width, height]) {
    return [this.left + x * this.scale, this.top + y * this.scale, width * this.scale, height * this.scale];
  }

  drawBox(box, color, lineWidth, dash = []) {
    const [x, y, width, height] = this.toScreen(box), padding = lineWidth + 1;
    this.painter.drawPath(createRectangle(x - padding, y - padding, width + 2 * padding, height + 2 * padding), { color, width: lineWidth, dash });
  }
}
