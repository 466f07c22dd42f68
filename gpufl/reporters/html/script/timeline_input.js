const DRAG_PIXELS = 4;

function listenToPointer(timeline) {
  const { canvas, scroller, slices } = timeline;
  const xOf = (event) => event.clientX - canvas.getBoundingClientRect().left;
  const yOf = (event) => event.clientY - canvas.getBoundingClientRect().top;
  const sliceAt = (event) => timeline.sliceAt(xOf(event), yOf(event));
  const click = (event) => {
    const band = timeline.bandAt(yOf(event));
    const xid = xidAt(timeline, band, xOf(event));
    if (xid) timeline.selectXid(xid);
    else if (band?.folds) timeline.showSeries(slices.telemetry.shown === "all" ? "main" : "all", band.gpu);
    else return timeline.select(sliceAt(event));
    hideTooltip();
  };
  let drag = null;

  // A bare wheel scrolls the page past the timeline until the user has clicked into it.
  const onWheel = (event) => {
    const unit = event.deltaMode ? 32 : 1;
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    const zooms = event.ctrlKey || event.metaKey || (document.activeElement === scroller && xOf(event) >= timeline.left);
    if (sideways) timeline.pan((unit * (event.deltaX || event.deltaY)) / timeline.plotWidth);
    else if (zooms) timeline.zoom(2 ** clamp((unit * event.deltaY) / (event.ctrlKey ? 100 : 200), -1, 1), timeline.timeAt(xOf(event)));
    else return;
    event.preventDefault();
    hideTooltip();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    drag = { x: xOf(event), y: event.clientY, time: timeline.timeAt(xOf(event)), top: scroller.scrollTop, marks: event.shiftKey };
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag) {
      const [at, band] = [sliceAt(event), timeline.bandAt(yOf(event))];
      canvas.style.cursor = at >= 0 || band?.folds || xidAt(timeline, band, xOf(event)) ? "pointer" : "grab";
      const said = at < 0 ? describeTelemetry(timeline, band, xOf(event)) : describeSlice(slices, at, false);
      return said ? showTooltip(said, event) : hideTooltip();
    }
    drag.moved ||= Math.hypot(xOf(event) - drag.x, event.clientY - drag.y) > DRAG_PIXELS;
    if (!drag.moved) return;
    const time = timeline.timeAt(xOf(event));
    if (drag.marks) {
      timeline.mark(Math.min(drag.time, time), Math.max(drag.time, time));
      return showTooltip([duration(Math.abs(time - drag.time))], event);
    }
    hideTooltip();
    scroller.scrollTop = drag.top + drag.y - event.clientY;
    timeline.pan((drag.time - time) / (timeline.to - timeline.from));
  });
  canvas.addEventListener("pointerup", (event) => {
    if (drag && !drag.moved) click(event);
    else if (drag?.marks) timeline.view(...timeline.marked);
    if (drag?.marks) timeline.mark();
    drag = null;
  });
  canvas.addEventListener("pointercancel", () => (drag = null));
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("dblclick", () => timeline.fitSelection());

  const jump = (event) => {
    if (!event.buttons || event.offsetY > OVERVIEW_HEIGHT || xOf(event) < timeline.left) return;
    timeline.centre(slices.first + ((xOf(event) - timeline.left) / timeline.plotWidth) * (slices.last - slices.first));
  };
  for (const type of ["pointerdown", "pointermove"]) byId("ruler").addEventListener(type, jump);
}

function listenToKeys(timeline) {
  const zoomIn = () => timeline.zoom(0.5);
  const zoomOut = () => timeline.zoom(2);
  const showAll = () => timeline.view(timeline.slices.first, timeline.slices.last);
  onKeys(timeline.scroller, {
    w: zoomIn,
    "+": zoomIn,
    "=": zoomIn,
    s: zoomOut,
    "-": zoomOut,
    a: () => timeline.pan(-0.2),
    d: () => timeline.pan(0.2),
    f: () => timeline.fitSelection(),
    0: showAll,
    ArrowLeft: () => timeline.step(-1, 0),
    ArrowRight: () => timeline.step(1, 0),
    ArrowUp: () => timeline.step(0, -1),
    ArrowDown: () => timeline.step(0, 1),
    Enter: () => byId("selection").querySelector("a")?.click(),
    Escape: () => timeline.select(-1),
  });
  byId("zoom-in").addEventListener("click", zoomIn);
  byId("zoom-out").addEventListener("click", zoomOut);
  byId("zoom-all").addEventListener("click", showAll);
  byId("next-xid")?.addEventListener("click", () => timeline.selectNextXid());
  byId("telemetry-shown")?.addEventListener("change", (event) => timeline.showSeries(event.target.value));

  const { search } = timeline;
  search.addEventListener("input", () => timeline.highlight());
  onKeys(search, { Enter: () => timeline.selectNextHighlighted() });
}
