const TELEMETRY_COLOURS = ["bad", "caution"];
const LANE_COLOURS = { "%": "teal", W: "amber", mJ: "amber", C: "rose", MHz: "indigo", MiB: "olive", "B/s": "sky" };

/** Draws the bands of a GPU's telemetry, with the timeline's painter. */
class TelemetryPainter {
  constructor(painter) {
    this.painter = painter;
    this.timeline = painter.timeline;
    this.telemetry = painter.slices.telemetry;
  }

  paint(band) {
    const { kind, lane } = band;
    if (kind === "lane") this.paintLane(band, lane);
    else if (kind === "throttle") this.paintThrottling(band, lane);
    else if (kind === "xids") this.paintXids(band);
    else this.paintFlat(band);
  }

  /** Writes the lane's scale under its name. */
  paintScale({ lane: { scale, unit }, top }) {
    const [from, to] = scale.map((value) => (unit === "%" ? `${value}%` : reading(value, unit)));
    this.painter.text("quiet", `${scale[0] ? from : 0} to ${to}`, 10, top + 22, this.timeline.left - 16);
  }

  /** Yields the steps in view as [x, width, first, stop]. Steps within one pixel are joined. */
  *columns(gpu) {
    const { timeline } = this;
    const { times } = gpu;
    const x = (at) => Math.round(clamp(timeline.xOf(times[Math.min(at, times.length - 1)]), timeline.left, timeline.width));
    let first = Math.max(stepAt(gpu, timeline.from), 0);
    if (times.at(-1) < timeline.from) return;
    while (first < times.length && times[first] <= timeline.to) {
      let stop = first + 1;
      while (stop < times.length && times[stop] <= timeline.to && x(stop) === x(first) && x(stop + 1) <= x(first) + 1) stop++;
      yield [x(first), Math.max(x(stop) - x(first), 1), first, stop];
      first = stop;
    }
  }

  /** Fills each step up to its lowest value, and faintly from there to its highest. */
  paintLane(band, lane) {
    const { painter } = this;
    const colour = LANE_COLOURS[lane.unit];
    const [least, most] = lane.scale;
    const floor = band.bottom - 2;
    const y = (value) => floor - Math.round((band.height - 6) * clamp((value - least) / (most - least || 1), 0, 1));
    for (const [x, width, first, stop] of this.columns(band.gpu)) {
      let [low, high] = [Infinity, -1];
      for (let at = first; at < stop; at++) {
        if (lane.high(at) >= 0) [low, high] = [Math.min(low, lane.low(at)), Math.max(high, lane.high(at))];
      }
      if (high < 0) continue;
      painter.box(colour, x, y(high), width, y(low) - y(high), 0.4);
      painter.box(colour, x, y(low), width, floor - y(low));
      painter.box(`thin ${colour}`, x, y(high) - 1, width, 2);
    }
    this.paintGaps(band, lane);
  }

  /** Returns each run of neighbouring columns with the same nonzero key, as [x, width, key]. */
  runs(gpu, keyOf) {
    const runs = [];
    for (const [x, width, first, stop] of this.columns(gpu)) {
      let key = 0;
      for (let at = first; at < stop; at++) key |= keyOf(at);
      const last = runs.at(-1);
      if (last?.[2] === key) last[1] = x + width - last[0];
      else runs.push([x, width, key]);
    }
    return runs.filter(([, , key]) => key);
  }

  /** Hatches the periods without a reading, since an empty lane would pass for 0. */
  paintGaps({ gpu, top, height }, lane) {
    const { painter } = this;
    for (const [x, width] of this.runs(gpu, (at) => lane.unread[at])) {
      for (let y = top + 2; y < top + height - 2; y += 3) painter.box("strong-rule", x, y, width, 1, width < 4 ? 1 : 0.5);
    }
    for (const [x, width] of this.runs(gpu, (at) => lane.high(at) < 0)) {
      if (width > 70) painter.text("ink", "no reading", x + 4, top + height / 2);
    }
  }

  paintThrottling(band, lane) {
    const { painter, telemetry } = this;
    for (const [x, width, bits] of this.runs(band.gpu, (at) => Math.max(lane.highs[at], 0) & telemetry.slowdowns)) {
      painter.box(width < 3 ? "caution" : "amber", x, band.top + 2, width > 4 ? width - 1 : width, band.height - 5);
      if (width > 30) this.caption("ink", telemetry.reasonsIn(bits), x, band, width);
    }
    this.paintGaps(band, lane);
  }

  /** Draws a marker for each Xid, and a line that rises from it through the GPU's streams. */
  paintXids(band) {
    const { painter, timeline } = this;
    const { pen } = painter;
    const inView = band.gpu.xids.filter(({ time }) => time >= timeline.from && time <= timeline.to);
    if (!inView.length) return this.pointToXid(band);
    let free = timeline.left;
    for (const xid of inView) {
      const x = Math.round(timeline.xOf(xid.time));
      painter.box("bad", x, band.streamsTop, 1, band.bottom - band.streamsTop - 1);
      pen.fill(new Path2D(`M${x + 0.5} ${band.top + 4}l5 6l-5 6l-5 -6z`));
      const label = `Xid ${xid.code}`;
      const { width } = pen.measureText(label);
      const from = x + 9 + width < timeline.width ? x + 9 : x - 8 - width;
      if (Math.min(from, x) < free) continue;
      painter.text("bad", label, from, band.top + band.height / 2);
      free = from + width;
    }
  }

  /** Points to an Xid that is out of view, since an empty band would suggest that there is none. */
  pointToXid({ gpu: { xids }, top, height }) {
    const { painter, timeline } = this;
    const later = xids.find(({ time }) => time > timeline.to);
    const label = later ? `Xid ${later.code} \u2192` : `\u2190 Xid ${xids.at(-1).code}`;
    const x = later ? timeline.width - 4 - painter.pen.measureText(label).width : timeline.left + 4;
    painter.text("bad", label, x, top + height / 2);
  }

  paintFlat(band) {
    const words = band.flat.map((lane) => `${lane.title} ${this.telemetry.spell(lane, 0)}`).join("  \u00b7  ");
    const lead = band.folds && words ? "Constant:  " : "";
    this.caption("quiet", lead + words, this.timeline.left, band, this.timeline.plotWidth);
  }

  caption(colour, text, x, { top, height }, width) {
    const { painter } = this;
    const cut = (length) => (length < text.length ? `${text.slice(0, length)}\u2026` : text);
    const tooLong = bisect(1, text.length + 1, (length) => painter.pen.measureText(cut(length)).width > width - 8);
    painter.text(colour, cut(tooLong - 1), x + 4, top + height / 2);
  }
}
