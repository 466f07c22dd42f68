const BAND_HEIGHTS = { xids: 20, throttle: 20, lane: 30, fold: 20 };

/** One series of one GPU. Step `at` holds from the GPU's `times[at]` until the next. */
class Lane {
  /** `take(count)` returns the next `count` steps of the packed columns. */
  constructor(gpu, series, { scale, flat }, take) {
    Object.assign(this, series, { gpu, scale, isFlat: flat !== null });
    const filled = (value) => new Float64Array(gpu.times.length).fill(value);
    [this.highs, this.spreads, this.unread] = this.isFlat ? [flat, 0, 0].map(filled) : take(gpu.times.length);
  }

  /** Returns the step's highest value, which is negative where there is no reading. */
  high(at) {
    return this.highs[at] / this.parts;
  }

  low(at) {
    return (this.highs[at] - this.spreads[at]) / this.parts;
  }
}

/** Each GPU's lanes and Xids, and which of the lanes are shown. */
class Telemetry {
  constructor({ gpus, series, reasons, slowdowns, codes }, { tick, highStep, spread, unread }) {
    Object.assign(this, { reasons, slowdowns, shown: "main" });
    for (let at = 1; at < highStep.length; at++) highStep[at] += highStep[at - 1];
    let [ticks, values] = [0, 0];
    const take = (count) => {
      values += count;
      return [highStep, spread, unread].map((column) => column.subarray(values - count, values));
    };
    this.gpus = gpus.map(({ device, period, steps, stride, lanes, xids }) => {
      const times = tick.subarray(ticks, (ticks += steps));
      for (let at = 1; at < steps; at++) times[at] += times[at - 1];
      const gpu = { device, period, stride, times };
      gpu.lanes = lanes.map((lane) => new Lane(gpu, series[lane.series], lane, take));
      // An Xid from before the first event is drawn at the start, and keeps its real time in `heard`.
      gpu.xids = xids.map(([heard, code]) => ({ gpu, heard, time: Math.max(heard, 0), code, ...codes[code] }));
      return gpu;
    });
    this.xids = this.gpus.flatMap((gpu) => gpu.xids).sort((a, b) => a.time - b.time);
  }

  /** Returns the period, widened to hold the samples and the Xids. */
  around(first, last) {
    for (const { times, period } of this.gpus.filter((gpu) => gpu.times.length)) {
      first = Math.min(first, clamp(times[0], ...period));
      last = Math.max(last, clamp(times.at(-1), ...period));
    }
    if (!this.xids.length) return [first, last];
    first = Math.min(first, this.xids[0].time);
    const latest = this.xids.at(-1).time;
    return [first, Math.max(last, latest + (latest - first) / 50)];
  }

  /** Returns the bands under a GPU's streams. Xids and throttling are never folded away. */
  bandsOf(index) {
    const gpu = this.gpus[index];
    const mask = gpu.lanes.find((lane) => lane.unit === "mask");
    const throttle = mask?.highs.some((bits) => bits > 0 && bits & this.slowdowns) ? mask : null;
    const varying = gpu.lanes.filter((lane) => !lane.isFlat && lane !== mask);
    const main = this.gpus.length > 2 ? 1 : 4;
    const drawn = varying.slice(0, { none: 0, main, all: Infinity }[this.shown]);
    const folded = gpu.lanes.filter((lane) => lane !== throttle && !drawn.includes(lane));
    const flat = folded.filter((lane) => lane.isFlat);
    const more = varying.length - drawn.length;
    const folds = varying.length > main;
    const label = more ? `+ ${more} more series` : folds ? "\u2212 Fewer series" : "Constant";
    return [
      gpu.xids.length && { kind: "xids", label: `GPU ${gpu.device}, Xids` },
      throttle && { kind: "throttle", label: `GPU ${gpu.device}, throttled`, lane: throttle },
      ...drawn.map((lane) => ({ kind: "lane", label: lane.title, lane })),
      this.shown !== "none" && (folds || flat.length) && { kind: "fold", label, folds, folded, flat },
    ]
      .filter(Boolean)
      .map((band) => ({ ...band, gpu, height: BAND_HEIGHTS[band.kind] }));
  }

  reasonsIn(bits) {
    return Object.keys(this.reasons).filter((name) => bits & this.reasons[name]).join(", ") || "none";
  }

  /** Returns a step's value, or its extremes, in words. */
  spell(lane, at) {
    if (lane.high(at) < 0) return "no reading";
    const say = (value) => (lane.unit === "mask" ? this.reasonsIn(value) : reading(value, lane.unit));
    const extremes = [...new Set([lane.low(at), lane.high(at)].map(say))];
    return extremes.join(" to ") + (lane.unread[at] ? ", with gaps" : "");
  }
}

/** Returns the step that holds at that time: -1 before the first, and the last from its time on. */
function stepAt({ times }, time) {
  return bisect(0, times.length, (at) => times[at] > time) - 1;
}
