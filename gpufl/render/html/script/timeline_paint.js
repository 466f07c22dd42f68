const OVERVIEW_HEIGHT = 22;
const LETTER_WIDTH = 6.7;
const CANVAS_COLOURS = ["page", "panel", "rule", "strong-rule", "ink", "quiet", "link", "chosen"];

/** Draws a timeline's present view. Only the rows in sight are drawn. */
class Painter {
  constructor(timeline) {
    this.timeline = timeline;
    this.slices = timeline.slices;
    this.lastBarEnd = 0;
    this.telemetryPainter = new TelemetryPainter(this);
    this.readTheme();
  }

  readTheme() {
    this.colours = themeColours([...CANVAS_COLOURS, ...TELEMETRY_COLOURS, ...Object.values(COLOURS_OF_KIND).flat()]);
    const style = getComputedStyle(document.documentElement);
    [this.sans, this.mono] = ["--sans", "--mono"].map((name) => `11px ${style.getPropertyValue(name)}`);
  }

  begin(canvas, height) {
    const { width } = this.timeline;
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.textBaseline = "middle";
    this.pen.font = this.sans;
  }

  box(colour, x, y, width, height, alpha = 1) {
    this.pen.globalAlpha = alpha;
    this.pen.fillStyle = this.colours[colour];
    this.pen.fillRect(x, y, width, height);
    this.pen.globalAlpha = 1;
  }

  text(colour, text, x, y, widest) {
    this.pen.fillStyle = this.colours[colour];
    this.pen.fillText(text, x, y, widest);
  }

  paint() {
    const { from, to, plotWidth } = this.timeline;
    const step = roundStep(((to - from) * 90) / plotWidth);
    const first = Math.ceil(from / step);
    const ticks = Array.from({ length: Math.floor(to / step) - first + 1 }, (_, at) => (first + at) * step);
    this.paintRuler(ticks, step);
    this.paintTracks(ticks);
  }

  paintRuler(ticks, step) {
    const { timeline, slices } = this;
    const { left, width, plotWidth, from, to } = timeline;
    this.begin(byId("ruler"), 46);
    this.box("panel", 0, 0, width, 46);
    const place = (time) => left + (plotWidth * (time - slices.first)) / (slices.last - slices.first);
    if (this.activity?.length !== plotWidth) this.activity = slices.activity(plotWidth);
    this.activity.forEach((share, x) => {
      const height = share && Math.max(1, share * (OVERVIEW_HEIGHT - 6));
      this.box("strong-rule", left + x, OVERVIEW_HEIGHT - height, 1, height);
    });
    for (const { time } of slices.telemetry?.xids ?? []) this.box("bad", Math.round(place(time)), 0, 2, OVERVIEW_HEIGHT);
    const inView = Math.max(place(to) - place(from), 2);
    if (inView < plotWidth) {
      this.box("link", place(from), 0, inView, OVERVIEW_HEIGHT, 0.2);
      for (const x of [place(from), place(from) + inView - 1]) this.box("link", x, 0, 1, OVERVIEW_HEIGHT);
    }
    this.box("rule", 0, OVERVIEW_HEIGHT, width, 1);
    this.box("strong-rule", 0, 45, width, 1);
    this.text("quiet", "GPU activity", 10, OVERVIEW_HEIGHT / 2 + 1, left - 14);

    // Far from time 0, ticks count from a round time, which keeps their labels short.
    const round = 10 ** Math.ceil(Math.log10(step * 20));
    const base = from > 10 * round ? Math.floor(from / round) * round : 0;
    this.text("quiet", base ? `${instant(base, round)} +` : "Time", 10, 34, left - 14);
    for (const tick of ticks) {
      const x = Math.round(timeline.xOf(tick));
      this.box("strong-rule", x, 28, 1, 18);
      if (x < width - 50) this.text("quiet", instant(tick - base, step, to - base), x + 5, 34);
    }
  }

  paintTracks(ticks) {
    const { timeline, slices } = this;
    const { left, width, plotWidth } = timeline;
    const { scrollTop: top, clientHeight: height } = timeline.scroller;
    this.begin(timeline.canvas, height);
    const { pen } = this;
    pen.translate(0, -top);
    for (const tick of ticks) this.box("rule", Math.round(timeline.xOf(tick)), top, 1, height, 0.6);
    this.box("rule", left - 1, top, 1, height);
    const bands = slices.bands.filter((band) => band.bottom >= top && (band.kind === "xids" ? band.streamsTop : band.top) <= top + height);
    for (const band of bands) this.paintBand(band);
    pen.save();
    pen.beginPath();
    pen.rect(left, top, plotWidth, height);
    pen.clip();
    pen.font = this.mono;
    if (timeline.marked) {
      const [from, to] = timeline.marked.map((time) => clamp(timeline.xOf(time), 0, width));
      this.box("link", from, top, to - from, height, 0.14);
    }
    for (const row of slices.rowsBetween(top, top + height)) this.paintRow(row);
    if (timeline.selected >= 0) this.paintSelection(timeline.selected);
    pen.font = this.sans;
    for (const band of bands) if (band.gpu) this.telemetryPainter.paint(band);
    pen.restore();

    // The rank of the topmost tracks stays in sight.
    const { group } = slices.bands.find((band) => band.bottom > top + HEADER_HEIGHT) ?? {};
    if (group && slices.bands[0].isHeader) this.paintBand({ label: group.label, isHeader: true, top, bottom: top + HEADER_HEIGHT });
  }

  paintBand(band) {
    const { label, isHeader, kind, top, bottom } = band;
    const { left, width } = this.timeline;
    if (isHeader) this.box("panel", 0, top, width, HEADER_HEIGHT);
    this.box("rule", 0, bottom - 1, width, 1);
    this.pen.font = `${isHeader ? "600 " : ""}${this.sans}`;
    const colour = band.folds ? "link" : isHeader || kind === "work" || band.lane || kind === "xids" ? "ink" : "quiet";
    this.text(colour, label, 10, top + (kind === "work" ? 14 : kind === "lane" ? 9 : band.gpu ? 10 : 12), left - 16);
    if (kind === "lane") this.telemetryPainter.paintScale(band);
  }

  /** Slices narrower than a pixel share one bar, as high as that pixel was busy. */
  paintRow(row) {
    const { timeline, slices } = this;
    const { highlighted } = timeline;
    const scale = timeline.plotWidth / (timeline.to - timeline.from);
    const isLit = (at) => !highlighted || highlighted.has(slices.nameOf(at));
    let [pixel, busy, lead, leadWeight] = [0, 0, -1, -1];
    const flush = () => {
      if (lead >= 0) this.bar(row, lead, pixel, 1, Math.min(busy, 1), isLit(lead));
      [busy, lead, leadWeight] = [0, -1, -1];
    };
    for (let at = slices.from(row, timeline.from); at < row.stop && slices.start[at] <= timeline.to; at++) {
      const x = timeline.left + (slices.start[at] - timeline.from) * scale;
      const width = slices.duration[at] * scale;
      if (width >= 1 || Math.floor(x) !== pixel) flush();
      if (width < 1) {
        pixel = Math.floor(x);
        busy += width * slices.busy(at);
        const weight = width + isLit(at);
        if (weight > leadWeight) [lead, leadWeight] = [at, weight];
        continue;
      }
      const from = Math.max(x, timeline.left);
      const shown = Math.min(x + width, timeline.width) - from - (width > 4 ? 1 : 0);
      this.bar(row, at, from, shown, slices.busy(at), isLit(at));
      if (shown > 30) this.caption(row, at, from, shown, isLit(at));
    }
    flush();
  }

  bar(row, at, x, width, busy, isLit) {
    const colour = (width < 3 ? "thin " : "") + this.slices.nameOf(at).colour;
    const height = row.height - 1;
    const alpha = isLit ? 1 : 0.22;
    const filled = Math.max(3, busy * height);
    // The idle part is faint, unless the bar stands alone and would be overlooked.
    const alone = width < 3 && Math.abs(x - this.lastBarEnd) > 2;
    if (filled < height) this.box(colour, x, row.top, width, height, (alone ? 0.7 : 0.25) * alpha);
    this.lastBarEnd = x + width;
    const stands = isLit && this.timeline.highlighted && width < 3;
    this.box(stands ? "link" : colour, x, row.top + height - filled, width, filled, alpha);
  }

  caption(row, at, x, width, isLit) {
    const count = this.slices.count[at];
    const text = count > 1 ? `${number(count)} merged` : this.slices.nameOf(at).text;
    const room = Math.floor((width - 6) / LETTER_WIDTH);
    // Kernels of one library differ at their ends, so a name with room for both keeps both.
    const tail = count > 1 || room < 12 ? 0 : Math.floor((room - 1) / 2);
    const cut = text.length > room ? `${text.slice(0, room - 1 - tail)}\u2026${text.slice(text.length - tail)}` : text;
    this.text(isLit ? "ink" : "quiet", cut, x + 4, row.top + row.height / 2, width - 6);
  }

  /** An outline, and a line from each launch call to its work. */
  paintSelection(selected) {
    const { timeline, slices, pen } = this;
    const x = (time) => clamp(timeline.xOf(time), -1e5, 1e5);
    const outline = (at) => {
      const { top, height } = slices.rowOf(at);
      pen.strokeRect(x(slices.start[at]), top, Math.max(x(slices.end(at)) - x(slices.start[at]) - 1, 1), height - 1);
    };
    const anchor = (at) => [x(slices.start[at]), slices.rowOf(at).top + slices.rowOf(at).height / 2];
    pen.strokeStyle = this.colours.ink;
    for (const other of timeline.related) {
      outline(other);
      pen.beginPath();
      pen.moveTo(...anchor(selected));
      pen.lineTo(...anchor(other));
      pen.stroke();
    }
    pen.lineWidth = 2;
    outline(selected);
  }
}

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

  /** Under the lane's name. */
  paintScale({ lane: { scale, unit }, top }) {
    const [from, to] = scale.map((value) => (unit === "%" ? `${value}%` : reading(value, unit)));
    this.painter.text("quiet", `${scale[0] ? from : 0} to ${to}`, 10, top + 22, this.timeline.left - 16);
  }

  /** The steps in view, as [x, width, first, stop]. Those within one pixel come together. */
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

  /** Filled up to the lowest value, and faint from there to the highest. */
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

  /** Neighbouring columns that have the same key other than 0, as [x, width, key]. */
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

  /** Hatched, since an empty lane would pass for 0. */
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

  /** A line rises from each marker through the GPU's streams. */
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

  /** An empty band would say that there was none. */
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
