// Pointer gestures on a canvas, in CSS pixels: tap, drag, pinch, and zooming with a wheel.

import { measureSpan } from "./painter.js";

// A shorter pointer movement counts as a tap.
const MIN_DRAG_PX = 14;
const WHEEL_ZOOM_PER_PX = 0.002, WHEEL_LINE_PX = 30;

const computeMidpoint = (points) => [0, 1].map((axis) => (points[0][axis] + points.at(-1)[axis]) / 2);

/**
 * `onTransform(ratio, from, to)` reports a zoom by `ratio` that moves the point `from` to `to`.
 * One finger or the primary button makes a stroke, `{ from, to, isDrag, pointerType }`, which is passed to
 * `onStrokeStart`, `onStrokeMove` and `onStrokeEnd`. Without `onStrokeEnd` it pans, as other buttons do.
 */
export class Gestures {
  constructor(canvas, { onTransform, onStrokeStart, onStrokeMove, onStrokeEnd }) {
    // The stroke in progress. A second finger cancels it, so that a pinch selects nothing.
    this.stroke = null;
    const pointers = new Map();
    const getPoint = (event) => [event.offsetX, event.offsetY];
    canvas.style.touchAction = "none";
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => {
      const point = getPoint(event), isStroke = onStrokeEnd && !event.button && !pointers.size;
      canvas.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, point);
      this.stroke = isStroke ? { from: point, to: point, isDrag: false, pointerType: event.pointerType } : null;
      if (this.stroke) onStrokeStart?.(this.stroke);
    };
    canvas.onpointermove = (event) => {
      if (!pointers.has(event.pointerId)) return;
      const before = [...pointers.values()], after = [...pointers.set(event.pointerId, getPoint(event)).values()];
      if (this.stroke) {
        Object.assign(this.stroke, { to: after[0], isDrag: measureSpan([this.stroke.from, after[0]]) >= MIN_DRAG_PX });
        onStrokeMove?.(this.stroke);
      } else {
        const ratio = measureSpan(before) && measureSpan(after) ? measureSpan(after) / measureSpan(before) : 1;
        onTransform(ratio, computeMidpoint(before), computeMidpoint(after));
      }
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      const { stroke } = this;
      if (!pointers.delete(event.pointerId)) return;
      this.stroke = null;
      if (stroke && event.type === "pointerup") onStrokeEnd(stroke);
    };
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const distancePx = event.deltaY * (event.deltaMode ? WHEEL_LINE_PX : 1);
      onTransform(Math.exp(-WHEEL_ZOOM_PER_PX * distancePx), getPoint(event), getPoint(event));
    }, { passive: false });
  }
}
