// The video with every person's box, the map with their tracks, and the timeline of their selections.

import { ImageView } from "./console/image_view.js";
import { MapCanvas, TEXT_COLOR } from "./console/map_canvas.js";
import { createCircle, createPolyline } from "./console/painter.js";

const PERSON_COLORS = ["#1fd65f", "#22b8f0", "#ff9d1a", "#f062e0", "#e6d400", "#ff5a5a"];
const VEHICLE_COLOR = "#0b4fd1";

export const getPersonColor = (number) => PERSON_COLORS[(number - 1) % PERSON_COLORS.length];

export class PeopleView extends ImageView {
  activeNumber = 1;

  drawOverlay() {
    for (const [number, box] of Object.entries(this.frame.boxes).filter(([, box]) => box)) {
      const color = getPersonColor(number), [x, y, width] = this.toScreen(box);
      this.drawBox(box, color, Number(number) === this.activeNumber ? 3 : 1.5);
      this.painter.drawText(number, x + width / 2, y - 16, { color });
    }
  }
}

export class TrackMap extends MapCanvas {
  draw({ people, vehicle_path: vehiclePath }) {
    const { painter } = this, located = people.filter(({ last }) => last);
    if (!located.length) {
      painter.beginFrame();
      painter.drawText("No positions yet", painter.width / 2, painter.height / 2, { color: TEXT_COLOR });
      return;
    }
    const toPath = (points) => createPolyline(points.map((point) => this.toScreen(point)));
    this.beginFrame(located.flatMap(({ last, segments }) => [last, ...segments.flat().map((position) => ({ position }))]));
    painter.drawPath(toPath(vehiclePath), { color: VEHICLE_COLOR, dash: [5, 4], halo: 0 });
    for (const { number, last, segments } of located) {
      const color = getPersonColor(number), center = this.toScreen(last.position);
      painter.drawPath(createCircle(center, last.radius_m * this.pxPerM), { color, width: 1.5, fill: `${color}33`, halo: 0 });
      for (const segment of segments) painter.drawPath(toPath(segment), { color, width: 3 });
      painter.drawPath(createCircle(center, 6), { color: TEXT_COLOR, fill: color });
      painter.drawText(number, center[0], center[1] - 18, { color: TEXT_COLOR });
    }
    this.drawScale();
  }
}

/** Fills `container` with a lane for each person: where they are tracked, and a mark at each selection. */
export function renderLanes(container, { people, duration_s: durationS }, onMarkClick) {
  const toPercent = (timeS) => `${(100 * timeS) / (durationS || 1)}%`;
  container.replaceChildren(...people.map(({ number, spans_s: spans, selections }) => {
    const lane = document.createElement("div"), addElement = (tag) => lane.appendChild(document.createElement(tag));
    lane.style.setProperty("--person-color", getPersonColor(number));
    for (const [startS, endS] of spans) Object.assign(addElement("i").style, { left: toPercent(startS), width: toPercent(endS - startS) });
    for (const { time_s: timeS, has_box: hasBox } of selections) {
      const mark = Object.assign(addElement("b"), { className: hasBox ? "" : "cut", onpointerdown: () => onMarkClick(number, timeS) });
      mark.style.left = toPercent(timeS);
    }
    return lane;
  }));
}
