// Canvas drawing in CSS pixels. Every shape has a contrasting halo, so that it is visible on any background.

export class Painter {
  /** The canvas is opaque, which the browser composites faster. */
  constructor(canvas, { halo, background }) {
    this.canvas = canvas;
    this.halo = halo;
    this.background = background;
    this.context = canvas.getContext("2d", { alpha: false });
    this.beginFrame();
  }

  /** Clears the canvas and matches its resolution to its size on the screen. */
  beginFrame() {
    const { canvas, context } = this;
    const pixelRatio = Math.min(devicePixelRatio, 2);
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    const width = Math.round(this.width * pixelRatio), height = Math.round(this.height * pixelRatio);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    context.setTransform(pixelRatio, 0, 0, pixelRatio, 0, 0);
    Object.assign(context, { fillStyle: this.background }).fillRect(0, 0, this.width, this.height);
    context.lineJoin = "round";
  }

  drawPath(path, { color, width = 2, fill, dash = [], halo = 3 }) {
    const { context } = this;
    context.setLineDash(dash);
    const stroke = (style, lineWidth) => Object.assign(context, { strokeStyle: style, lineWidth }).stroke(path);
    if (halo) stroke(this.halo, width + halo);
    if (fill) Object.assign(context, { fillStyle: fill }).fill(path);
    if (color) stroke(color, width);
  }

  drawText(text, x, y, { color, size = 15, align = "center" }) {
    const { context } = this;
    context.setLineDash([]);
    Object.assign(context, { font: `700 ${size}px system-ui, sans-serif`, textAlign: align, textBaseline: "middle" });
    Object.assign(context, { strokeStyle: this.halo, lineWidth: 4, fillStyle: color });
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  }

  /** Draws a polyline with an arrowhead at its last point. */
  drawArrow(points, style) {
    const [x, y] = points.at(-1), [beforeX, beforeY] = points.at(-2);
    const angle = Math.atan2(y - beforeY, x - beforeX), size = 6 + 1.6 * style.width;
    const computeCorner = (offsetRad, scale) => [x + scale * size * Math.cos(angle + offsetRad), y + scale * size * Math.sin(angle + offsetRad)];
    this.drawPath(createPolyline(points), style);
    this.drawPath(createPolygon([computeCorner(0, 1), computeCorner(1.9, 0.7), computeCorner(-1.9, 0.7)]), { width: 0, fill: style.color, halo: style.halo });
    this.drawPath(createPolyline(points), { ...style, halo: 0 });
  }
}

export function createPolyline(points) {
  const path = new Path2D();
  for (const [x, y] of points) path.lineTo(x, y);
  return path;
}

export function createPolygon(points) {
  const path = createPolyline(points);
  path.closePath();
  return path;
}

export function createRectangle(x, y, width, height) {
  return createPolygon([[x, y], [x + width, y], [x + width, y + height], [x, y + height]]);
}

export function createCircle([x, y], radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}

/** Returns the distance between the first and the last point. */
export const measureSpan = (points) => Math.hypot(points.at(-1)[0] - points[0][0], points.at(-1)[1] - points[0][1]);

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
