// The console's map: the vehicle, the people, the geofence and the ground that the shot will cover.

import { MapCanvas, TEXT_COLOR } from "./map_canvas.js";
import { createCircle, measureSpan, createPolyline, createPolygon, createRectangle } from "./painter.js";

const VEHICLE_COLOR = "#0b4fd1", TARGET_COLOR = "#0a7334", LAST_SEEN_COLOR = "#b35300", GEOFENCE_COLOR = "#c8101e", SHOT_COLOR = "#6b21a8";
const VELOCITY_ARROW_S = 3;
const VIEW_SMOOTHING_GAIN = 0.3;
// Vertices as (forward, left).
const VEHICLE_ICON_PX = [[14, 0], [-10, 10], [-5, 0], [-10, -10]];

export class MapView extends MapCanvas {
  constructor(canvas, onChange = () => {}) {
    super(canvas, onChange);
    // The points of each trail, by its owner: "vehicle", or a person's number.
    this.trails = {};
    this.isGeofenceInView = false;
  }

  draw({ map, people, shot, plan, status }) {
    const { painter } = this, locatedPeople = people.filter(({ position }) => position);
    if (!painter.canvas.clientWidth) return;
    const geofence = map.home && plan && { position: map.home, radius_m: plan.geofence_radius_m };
    const outline = shot && shot.path.length > 1 ? shot.path.map((position) => ({ position, radius_m: shot.half_width_m })) : (map.footprint ?? []).map((position) => ({ position }));
    const discs = [this.isGeofenceInView && geofence, locatedPeople.find(({ is_selected }) => is_selected), map.vehicle, ...outline].filter(Boolean);
    if (!discs.length) {
      painter.beginFrame();
      painter.drawText("No position from the vehicle", painter.width / 2, painter.height / 2, { color: TEXT_COLOR });
      return;
    }
    this.beginFrame(discs, VIEW_SMOOTHING_GAIN);
    const toScreenPoints = (points = []) => points.map((point) => this.toScreen(point));
    if (map.footprint?.length) painter.drawPath(createPolygon(toScreenPoints(map.footprint)), { color: "#5b8ae6", width: 1.5, fill: "#0b4fd11f", halo: 0 });
    if (shot) this.drawShot(toScreenPoints(shot.path), shot.half_width_m * this.pxPerM);
    if (geofence) this.drawGeofence(geofence, map.vehicle);
    const halo = this.baseMap ? 2 : 0;
    painter.drawPath(createPolyline(toScreenPoints(this.trails.vehicle)), { color: VEHICLE_COLOR, width: 2.5, dash: [5, 4], halo });
    for (const { number, is_selected } of locatedPeople) {
      painter.drawPath(createPolyline(toScreenPoints(this.trails[number])), { color: is_selected ? TARGET_COLOR : LAST_SEEN_COLOR, width: 3, halo });
    }
    if (map.home) this.drawHome(this.toScreen(map.home));
    if (map.ellipse) painter.drawPath(createPolygon(toScreenPoints(map.ellipse)), { color: TARGET_COLOR, width: 1.5, fill: "#0a733433", halo });
    if (map.path && measureSpan(toScreenPoints(map.path)) > 8) painter.drawArrow(toScreenPoints(map.path), { color: "#9a7b00", width: 3 });
    for (const person of locatedPeople) this.drawPerson(person);
    if (map.vehicle) this.drawVehicle(map.vehicle, status?.engaged && plan);
    this.drawScale();
  }

  drawShot(points, halfWidthPx) {
    const { painter } = this;
    // A path of one point is drawn as a disc.
    painter.context.lineCap = "round";
    painter.drawPath(createPolyline([points[0].map((value) => value + 0.1), ...points]), { color: `${SHOT_COLOR}55`, width: 2 * halfWidthPx, halo: 0 });
    painter.context.lineCap = "butt";
    if (points.length > 1) painter.drawArrow(points, { color: SHOT_COLOR, width: 2, halo: 0 });
  }

  drawGeofence({ position, radius_m }, vehicle) {
    const { painter } = this;
    painter.drawPath(createCircle(this.toScreen(position), radius_m * this.pxPerM), { color: GEOFENCE_COLOR, width: 3, halo: 0 });
    if (!vehicle) return;
    const clearanceM = Math.round(radius_m - measureSpan([position, vehicle.position]));
    const label = clearanceM < 0 ? "Outside the geofence" : `Geofence in ${clearanceM} m`;
    painter.drawText(label, painter.width - 10, painter.height - 18, { color: clearanceM < 20 ? GEOFENCE_COLOR : TEXT_COLOR, size: 14, align: "right" });
  }

  drawHome([x, y]) {
    this.painter.drawPath(createRectangle(x - 9, y - 9, 18, 18), { color: TEXT_COLOR, fill: "#fff" });
    this.painter.drawText("H", x, y + 1, { color: TEXT_COLOR, size: 12 });
  }

  drawPerson({ number, position, radius_m, is_visible, is_selected }) {
    const center = this.toScreen(position), radiusPx = (radius_m ?? 0) * this.pxPerM;
    if (!is_visible) {
      this.painter.drawPath(createCircle(center, radiusPx), { color: LAST_SEEN_COLOR, fill: "#ffc21a66", halo: 0 });
      this.painter.drawText(is_selected ? "Last seen" : `Person ${number}`, center[0], center[1] - Math.min(radiusPx, 60) - 16, { color: LAST_SEEN_COLOR, size: 14 });
    }
    this.painter.drawPath(createCircle(center, 6), { fill: is_visible ? TARGET_COLOR : LAST_SEEN_COLOR });
  }

  drawVehicle({ position, yaw_rad }, plan) {
    const [x, y] = this.toScreen(position), cos = Math.cos(yaw_rad), sin = Math.sin(yaw_rad);
    const speed = plan ? Math.hypot(...plan.velocity_mps) : 0;
    if (speed >= 0.1) {
      const lengthPx = 18 + Math.min(speed * VELOCITY_ARROW_S * this.pxPerM, 60);
      const tip = [x + (plan.velocity_mps[0] / speed) * lengthPx, y - (plan.velocity_mps[1] / speed) * lengthPx];
      this.painter.drawArrow([[x, y], tip], { color: TEXT_COLOR, width: 2.5 });
    }
    const body = VEHICLE_ICON_PX.map(([forward, left]) => [x + forward * cos - left * sin, y - forward * sin - left * cos]);
    this.painter.drawPath(createPolygon(body), { fill: VEHICLE_COLOR });
  }
}
