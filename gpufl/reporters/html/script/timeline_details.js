/** Returns what the tooltip and the strip under the timeline say of a slice. */
function describeSlice(slices, at, withLink) {
  const { text, kernel } = slices.nameOf(at);
  const { band } = slices.rowOf(at);
  const name = withLink && kernel !== null ? link("kernels", { kernel }, text, "name") : element("code", "", text);
  const when = [fact("Duration", duration(slices.duration[at])), fact("Start", instant(slices.start[at], 1))];
  const where = element("span", "quiet", `${band.group.label}, ${band.label}`);
  if (slices.count[at] > 1) {
    const merged = element("b", "", `${number(slices.count[at])} merged, ${percent(slices.busy(at))} busy`);
    return [merged, fact("Longest", name), ...when, where];
  }
  const call = slices.launch[at];
  const launched = call >= 0 && fact(`${duration(Math.max(slices.start[at] - slices.start[call], 0))} after`, slices.nameOf(call).text);
  const shape = slices.shape[at] >= 0 && element("span", "", slices.shapes[slices.shape[at]]);
  return [name, ...when, shape, launched, where].filter(Boolean);
}

function showTooltip(children, { clientX, clientY }) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...children);
  tooltip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const below = clientY + 16 + tooltip.offsetHeight < clientHeight;
  tooltip.style.left = `${clamp(clientX + 12, 0, clientWidth - tooltip.offsetWidth - 4)}px`;
  tooltip.style.top = `${below ? clientY + 16 : clientY - 12 - tooltip.offsetHeight}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}

/** Returns the --from and --to flags that select the period, rounded outwards. */
function periodFlags(from, to) {
  const step = 10 ** Math.max(Math.floor(Math.log10(to - from)) - 2, 0);
  const word = (time) => instant(time, step, to).replace(" ", "");
  return `--from ${word(Math.floor(from / step) * step)} --to ${word(Math.ceil(to / step) * step)}`;
}
