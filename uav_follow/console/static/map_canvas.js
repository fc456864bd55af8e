// A zoomable map in local meters (east, north), north up, with a grid, a scale and an optional base map.

import { Gestures } from "./gestures.js";
import { Painter, clamp, createPolyline } from "./painter.js";

export const TEXT_COLOR = "#0c1420";
const MIN_SPAN_M = 45;
const MIN_PX_PER_M = 0.005, MAX_PX_PER_M = 60;

/** Call `beginFrame`, draw with `painter` and `toScreen`, then call `drawScale`. `onChange` should redraw. */
export class MapCanvas {
  constructor(canvas, onChange) {
    this.painter = new Painter(canvas, { halo: "#fff", background: "#fff" });
    // Null, or { image, bounds_m: [west, south, east, north] }.
    this.baseMap = null;
    // The center (east, north) in meters, and the logarithm of the scale in pixels per meter.
    this.view = null;
    // Panning or zooming suspends the automatic fit, until this is set to false.
    this.isViewManual = false;
    new Gestures(canvas, { onTransform: (ratio, from, to) => { if (this.view) onChange(this.transformView(ratio, from, to)); } });
    new ResizeObserver(() => onChange()).observe(canvas);
  }

  get pxPerM() {
    return Math.exp(this.view[2]);
  }

  /** Draws the background, after moving the view by the fraction `gain` towards `discs`, each { position, radius_m }. */
  beginFrame(discs, gain = 1) {
    this.painter.beginFrame();
    if (!this.isViewManual) this.fitView(discs, gain);
    if (this.baseMap) {
      const [west, south, east, north] = this.baseMap.bounds_m;
      this.painter.context.drawImage(this.baseMap.image, ...this.toScreen([west, north]), (east - west) * this.pxPerM, (north - south) * this.pxPerM);
    }
    this.drawGrid();
  }

  fitView(discs, gain) {
    const computeExtent = (axis) => {
      const ends = discs.flatMap(({ position, radius_m }) => [position[axis] - (radius_m ?? 0), position[axis] + (radius_m ?? 0)]);
      return [Math.min(...ends), Math.max(...ends)];
    };
    const [[west, east], [south, north]] = [computeExtent(0), computeExtent(1)];
    const computeScale = (sidePx, spanM) => Math.max(sidePx - 50, 20) / Math.max(spanM, MIN_SPAN_M);
    const scale = Math.min(computeScale(this.painter.width, east - west), computeScale(this.painter.height, north - south));
    const targetView = [(west + east) / 2, (south + north) / 2, Math.log(scale)];
    this.view = this.view ? this.view.map((value, index) => value + gain * (targetView[index] - value)) : targetView;
  }

  transformView(ratio, from, to) {
    const { painter: { width, height }, view, pxPerM } = this, scale = clamp(pxPerM * ratio, MIN_PX_PER_M, MAX_PX_PER_M);
    const east = view[0] + (from[0] - width / 2) / pxPerM - (to[0] - width / 2) / scale;
    const north = view[1] - (from[1] - height / 2) / pxPerM + (to[1] - height / 2) / scale;
    [this.view, this.isViewManual] = [[east, north, Math.log(scale)], true];
  }

  toScreen([east, north]) {
    const { painter, view, pxPerM } = this;
    return [painter.width / 2 + (east - view[0]) * pxPerM, painter.height / 2 - (north - view[1]) * pxPerM];
  }

  get gridStepM() {
    const minStepM = 45 / this.pxPerM, decade = 10 ** Math.floor(Math.log10(minStepM));
    return [1, 2, 5, 10].map((factor) => factor * decade).find((step) => step >= minStepM);
  }

  drawGrid() {
    const { painter } = this, stepPx = this.gridStepM * this.pxPerM, [originX, originY] = this.toScreen([0, 0]);
    const grid = new Path2D();
    for (let x = originX % stepPx; x < painter.width; x += stepPx) grid.addPath(createPolyline([[x, 0], [x, painter.height]]));
    for (let y = originY % stepPx; y < painter.height; y += stepPx) grid.addPath(createPolyline([[0, y], [painter.width, y]]));
    painter.drawPath(grid, { color: "#0c14201f", width: 1, halo: 0 });
  }

  /** Draws the scale bar and the north arrow. */
  drawScale() {
    const { painter, gridStepM } = this, stepPx = gridStepM * this.pxPerM, y = painter.height - 12;
    painter.drawPath(createPolyline([[12, y - 6], [12, y], [12 + stepPx, y], [12 + stepPx, y - 6]]), { color: TEXT_COLOR });
    painter.drawText(`${gridStepM} m`, 12 + stepPx / 2, y - 13, { color: TEXT_COLOR, size: 14 });
    painter.drawArrow([[20, 36], [20, 20]], { color: TEXT_COLOR, width: 2 });
    painter.drawText("N", 20, 48, { color: TEXT_COLOR, size: 14 });
  }
}
