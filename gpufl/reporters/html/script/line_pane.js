const MOST_KERNELS_OF_LINE = 8;
const MOST_FRAMES_OF_SLICE = 200;
const NOTABLE_IDLE = 0.01; // A line shows its idle time from this share of all GPU time on.
const FILE_GROUPS = { user: "Your code", library: "Libraries", framework: "Framework" };

/** The annotated source that line_data.py packed: one file at a time, and the details of its chosen line. */
class LineView {
  /** `onChoice` is called when the user chooses a line here. */
  constructor(stacks, { files, leftOut }, onChoice) {
    Object.assign(this, { stacks, leftOut, menu: byId("annotated-file") });
    this.files = new Map();
    for (const file of files) {
      const rows = file.rows.map(([line, text, name, launches, ns, backwardNs, syncs, idleNs, ownNs]) => ({ line, text, name, launches, ns, backwardNs, syncs, ownNs, idleNs }));
      this.files.set(file.path, { ...file, rows, byLine: new Map(rows.map((row) => [row.line, row])) });
    }
    for (const [owner, label] of Object.entries(FILE_GROUPS)) {
      const options = files.filter((file) => file.owner === owner).map((file) => new Option(file.name, file.path));
      if (options.length) this.menu.append(Object.assign(element("optgroup", "", options), { label }));
    }
    const choose = (pane, at) => {
      this.choose(at);
      onChoice();
    };
    const toTimeline = () => byId("line-details").querySelector("a")?.click();
    this.pane = new Pane("annotated-lines", choose, toTimeline);
    const titles = ["Line", "Source", "Share", ...(stacks.hasBackward ? ["Forward", "Backward"] : ["GPU time", ""]), "Launches"];
    this.pane.root.firstElementChild.append(...titles.map((text) => element("span", "", text)));
    this.pane.root.classList.toggle("forward-only", !stacks.hasBackward);
    onKeys(this.pane.list, { t: toTimeline });
    this.menu.addEventListener("change", () => this.show(this.menu.value) && onChoice());
    byId("annotated").hidden = !files.length;
    this.show(files[0]?.path);
  }

  textOf({ path, line }) {
    return this.files.get(path)?.byLine.get(line)?.text?.trim() || null;
  }

  /** Opens a file at a line, or else at its costliest. Returns whether the page has the file. */
  show(path, line) {
    const file = this.files.get(path);
    if (!file) return false;
    if (file !== this.file) this.fill(file);
    const at = file.rows.indexOf(file.byLine.get(line));
    this.choose(at < 0 ? this.pane.hottest[0] : at);
    this.pane.scrollToLead(2 * LINE_HEIGHT);
    return true;
  }

  enter() {
    byId("flame").scrollIntoView();
    byId("annotated").scrollIntoView({ block: "nearest" });
    this.pane.list.focus({ preventScroll: true });
    return true;
  }

  fill(file) {
    const { pane, stacks } = this;
    const { rows } = (this.file = file);
    this.menu.value = this.menu.title = file.path;
    const costly = [...rows.keys()].filter((at) => rows[at].ns !== undefined);
    pane.rows = rows;
    pane.hottest = costly.sort((a, b) => rows[b].ownNs - rows[a].ownNs || rows[b].ns - rows[a].ns);
    const mostNs = Math.max(...rows.map((row) => row.ns ?? 0));
    pane.nodes = rows.map((row, at) => {
      const text = element("span", row.text == null ? "quiet" : "", row.text ?? `in ${row.name}`);
      text.style.setProperty("--indent", row.text?.search(/\S|$/) ?? 0);
      if (row.syncs) text.append(element("em", "syncs", `${number(row.syncs)} ${row.syncs === 1 ? "sync" : "syncs"}`));
      if (row.idleNs > NOTABLE_IDLE * stacks.totalNs) text.append(element("em", "syncs", `${duration(row.idleNs)} idle`));
      const node = element("div", row.ns ? "row" : "row bare", element("span", "", String(row.line)), text);
      if (row.ns) {
        const heat = element("span", "heat", percent(row.ns / stacks.totalNs).replace(/^0\.0%/, "<0.1%"));
        heat.style.setProperty("--heat", Math.sqrt(row.ns / mostNs));
        const times = [row.ns - row.backwardNs, row.backwardNs].map((ns) => (ns ? duration(ns) : ""));
        node.append(heat, ...[...times, row.launches ? compact(row.launches) : ""].map((each) => element("span", "", each)));
      }
      return Object.assign(node, { id: `annotated-${at}`, role: "option" });
    });
    const gap = () => Object.assign(element("div", "break", "\u22ef"), { role: "presentation" });
    const followsGap = (row, at) => at && !file.problem && row.line > rows[at - 1].line + 1;
    pane.list.replaceChildren(...rows.flatMap((row, at) => (followsGap(row, at) ? [gap(), pane.nodes[at]] : [pane.nodes[at]])));
    const note = byId("annotated-note");
    const cut = this.leftOut > 0 && `To keep the page small, the ${number(this.leftOut)} lines with the least time have no figures.`;
    note.textContent = [file.problem, cut].filter(Boolean).join(" ");
    note.hidden = !note.textContent;
  }

  choose(at) {
    const row = this.file.rows[at];
    this.chosen = { path: this.file.path, line: row.line };
    byId("line-details").replaceChildren(...this.describe(row));
    this.pane.mark(at, () => false);
  }

  describe({ line, name, ns, ownNs, backwardNs, launches, syncs, idleNs }) {
    const { path } = this.file;
    const title = element("code", "", element("b", "", `${this.file.name}:${line}`), name && ` in ${name}`);
    if (ns === undefined) return [title, element("p", "quiet", "No GPU work is charged to this line.")];
    const mask = this.stacks.throughLine(path, line);
    const work = this.stacks.timeBy((at, label) => mask[at] && label);
    const rest = work.length - MOST_KERNELS_OF_LINE;
    const facts = [
      fact("GPU time", duration(ns)),
      fact("Charged to this line", ownNs && ownNs !== ns ? duration(ownNs) : null),
      fact("Backward", backwardNs ? percent(backwardNs / ns) : null),
      fact("Launches", number(launches)),
      fact("Syncs", number(syncs || null)),
      fact("The GPU waited", idleNs ? duration(idleNs) : null),
    ];
    const kernels = work.slice(0, MOST_KERNELS_OF_LINE).map(([{ name, kernel }, own]) => {
      const label = kernel == null ? element("code", "", name) : link("kernels", { kernel }, name, "name");
      return element("li", "", Object.assign(label, { title: name }), element("span", "", duration(own)));
    });
    return [
      title,
      element("p", "spaced", facts, (work.length > 0 || syncs > 0) && link("timeline", { file: path, line }, "Show on the timeline")),
      element("ol", "", kernels, rest > 0 && element("li", "quiet", `and ${number(rest)} more`)),
    ];
  }

  /** Returns what a slice's tooltip says of its stack: the line that it is charged to, and its module. */
  chargedWith(node) {
    const { stacks } = this;
    const nodes = [stacks.charged[node], stacks.walk(node).find((at) => stacks.labels[at].kind === "module")].filter(Boolean);
    return nodes.map((at) => wordsOf(stacks.labels[at], this)).map(([main, more]) => element("code", "", main, " ", element("span", "quiet", more)));
  }

  /** Returns the stack of a slice of the timeline as the items of a list, the innermost first. */
  stackItems(node, frames) {
    const { stacks } = this;
    const nodes = stacks.walk(node).filter((at) => stacks.isShown(at, frames));
    const items = nodes.slice(0, MOST_FRAMES_OF_SLICE).map((at) => {
      const label = stacks.labels[at];
      const [main, more] = wordsOf(label, this);
      const name = main === label.place && this.files.has(label.path) ? lineLink(label) : element("code", "", main);
      return element("li", "", element("i", `swatch ${colourOf(label)}`), name, " ", element("code", "quiet", more));
    });
    const rest = nodes.length - items.length;
    return rest ? [...items, element("li", "quiet", `and ${number(rest)} more`)] : items;
  }
}
