const LINE_HEIGHT = 20;
const NEAR_ROWS = 25;
const readListing = async (index) => ({ index, ...(await unpack(`listing-${index}-data`))[0] });
const hex = (offset) => offset.toString(16).padStart(4, "0");
const samePlace = (a, b) => Boolean(a && b) && a[0] === b[0] && a[1] === b[1];
const threadsPerWarp = (row) => (row.executed && row.threads != null ? (row.threads / row.executed).toFixed(1) : null);

/** One side of a listing: a list box of source lines, or of instructions. */
class Pane {
  constructor(id, chosen, crossOver) {
    this.root = byId(id);
    this.list = this.root.querySelector(".rows");
    const choose = (at) => this.rows.length && chosen(this, clamp(at, 0, this.rows.length - 1));
    const page = () => Math.floor(this.list.clientHeight / LINE_HEIGHT);
    const byHeat = (step) => choose(this.hottest[clamp(this.hottest.indexOf(this.at) + step, 0, this.hottest.length - 1)] ?? 0);
    this.list.addEventListener("click", (event) => {
      const at = this.nodes.indexOf(event.target.closest(".row"));
      if (at >= 0) choose(at);
    });
    onKeys(this.list, {
      ArrowDown: () => choose(this.at + 1),
      ArrowUp: () => choose(this.at - 1),
      PageDown: () => choose(this.at + page()),
      PageUp: () => choose(this.at - page()),
      Home: () => choose(0),
      End: () => choose(Infinity),
      n: () => byHeat(1),
      p: () => byHeat(-1),
      Enter: crossOver,
    });
    new ResizeObserver(() => this.scrollToLead()).observe(this.list);
  }

  /** Shows the rows. `margin` returns a row's number, and `breaks` the nodes that go before a row. */
  fill(listing, rows, headings, margin, breaks) {
    const heat = listing.samples ? (row) => row.samples ?? 0 : (row) => row.executed ?? 0;
    const whole = listing.samples || listing.executed;
    this.rows = rows;
    this.at = -1;
    this.hottest = [...rows.keys()].filter((at) => heat(rows[at])).sort((a, b) => heat(rows[b]) - heat(rows[a]));
    this.nodes = rows.map((row, at) => {
      const cells = [
        margin(row),
        row.text,
        heat(row) ? percent(heat(row) / whole).replace(/^0\.0%/, "<0.1%") : "",
        row.stalls[0]?.[0],
        row.executed ? compact(row.executed) : "",
        threadsPerWarp(row),
      ].map((text, column) => element("span", column === 2 ? "heat" : "", text));
      if (row.text?.startsWith(" ")) cells[1].style.setProperty("--indent", row.text.search(/\S|$/));
      if (heat(row)) cells[2].style.setProperty("--heat", Math.sqrt(heat(row) / heat(rows[this.hottest[0]])));
      const node = row.samples || row.executed ? element("div", "row", cells) : element("div", "row bare", cells.slice(0, 2));
      node.id = `${this.root.id}-${at}`;
      node.role = "option";
      return node;
    });
    const titles = [...headings, listing.samples ? "Samples" : "Share"];
    titles.push(...(listing.samples ? ["Leading stall"] : [""]), ...(listing.executed ? ["Executed", "Active"] : []));
    this.root.querySelector(".columns").replaceChildren(...titles.map((text) => element("span", "", text)));
    this.list.replaceChildren(...rows.flatMap((row, at) => [...breaks(row, rows[at - 1]), this.nodes[at]]));
    this.list.removeAttribute("aria-activedescendant");
    this.root.hidden = !rows.length;
    this.root.classList.toggle("unsampled", !listing.samples);
    this.root.classList.toggle("uncounted", !listing.executed);
  }

  /** Marks the chosen row, if `chosen` is not -1, and the rows linked to the other pane's choice. */
  mark(chosen, isLinked) {
    this.nodes.forEach((node, at) => {
      node.classList.toggle("linked", isLinked(this.rows[at]));
      if (at === chosen) node.ariaSelected = "true";
      else node.removeAttribute("aria-selected");
    });
    const linked = (at) => isLinked(this.rows[at]);
    const lead = chosen >= 0 ? chosen : (this.hottest.find(linked) ?? this.rows.findIndex(isLinked));
    if (lead < 0) return;
    this.at = lead;
    this.nodes.forEach((node, at) => node.classList.toggle("near", Math.abs(at - lead) < NEAR_ROWS));
    this.list.setAttribute("aria-activedescendant", this.nodes[lead].id);
    this.scrollToLead(chosen < 0 ? this.list.clientHeight / 4 : 0); // a row that was clicked stays under the pointer
  }

  /** Centres the chosen or leading row, unless it is in sight and `margin` away from both edges. */
  scrollToLead(margin = 0) {
    if (!this.nodes?.[this.at]) return;
    const { scrollTop, clientHeight } = this.list;
    const { offsetTop: top, offsetHeight: height } = this.nodes[this.at];
    if (top >= scrollTop + margin && top + height <= scrollTop + clientHeight - margin) return;
    const rowsAbove = Math.floor(Math.max(clientHeight - height, 0) / 2 / LINE_HEIGHT);
    this.list.scrollTop = top - rowsAbove * LINE_HEIGHT;
  }
}

/** Source beside SASS. A choice on either side marks what belongs to it on the other. */
class Source {
  constructor(states) {
    this.states = states;
    const choose = (pane, at) => this.chooseInSight(pane, at);
    this.lines = new Pane("lines", choose, () => this.enter(this.instructions));
    this.instructions = new Pane("instructions", choose, () => this.enter(this.lines));
    this.menu = byId("listing");
    this.menu.addEventListener("change", () => this.open());
    this.frame = byId("source").querySelector(".frame");
  }

  async open() {
    const listing = await readListing(this.menu.selectedIndex);
    if (listing.index === this.menu.selectedIndex) this.show(listing);
  }

  show(listing) {
    this.listing = listing;
    this.menu.selectedIndex = listing.index;
    const between = (text, kind = "") => {
      const node = element("div", `break ${kind}`, text);
      node.role = "presentation";
      return node;
    };
    this.lines.fill(listing, listing.lines, ["Line", "Source"], (row) => String(row.place[1]), (row, before) => {
      if (row.place[0] === before?.place[0]) return row.place[1] > before.place[1] + 1 ? [between("\u22ef")] : [];
      const header = between(baseName(listing.files[row.place[0]]), "file");
      header.title = listing.files[row.place[0]];
      return [header];
    });
    this.instructions.fill(listing, listing.instructions, ["Offset", "SASS"], (row) => hex(row.offset), (row, before) => {
      const skipped = row.index - (before?.index ?? -1) - 1;
      return [skipped > 0 && between(`\u22ef ${number(skipped)} left out`), row.label && between(`${row.label}:`)].filter(Boolean);
    });
    const [lines, instructions] = listing.leftOut.map(number);
    const cut =
      listing.leftOut.some(Boolean) &&
      `To keep the page small, ${instructions} cooler instructions and ${lines} lines are left out. gpufl report --kernel REGEX --top 0 prints them all.`;
    const note = byId("listing-note");
    note.textContent = [listing.note, cut].filter(Boolean).join(" ");
    note.hidden = !note.textContent;
    byId("row-details").replaceChildren();
    this.chosen = null;
    const pane = listing.lines.length ? this.lines : this.instructions;
    if (pane.rows.length) this.choose(pane, pane.hottest[0] ?? 0);
  }

  choose(pane, at) {
    const row = pane.rows[at];
    const belongs = (sass, line) => [sass.place, ...sass.frames].some((place) => samePlace(place, line.place));
    this.chosen = [pane.root.id, at];
    // The details come first, since the panes get the height that they leave.
    byId("row-details").replaceChildren(...this.describe(row));
    pane.mark(at, () => false);
    if (pane === this.lines) this.instructions.mark(-1, (sass) => belongs(sass, row));
    else this.lines.mark(-1, (line) => belongs(row, line));
  }

  /** Chooses a row and scrolls the page, so that both panes and the details are on the screen. */
  chooseInSight(pane, at) {
    this.choose(pane, at);
    this.frame.scrollIntoView({ block: "nearest" });
  }

  enter(pane) {
    if (!pane.rows.length) return;
    this.chooseInSight(pane, Math.max(pane.at, 0));
    pane.list.focus({ preventScroll: true });
  }

  describe(row) {
    const { files, samples } = this.listing;
    const places = (row.frames?.length ? row.frames : [row.place].filter(Boolean))
      .map(([file, line]) => `${baseName(files[file])}:${line}`);
    const stalls = row.stalls.map(([state, count], at) => {
      const meaning = at === 0 && Object.hasOwn(this.states, state) && ` (${this.states[state][1]})`;
      return element("span", "", `${state} ${percent(count / row.samples)}`, meaning && element("span", "quiet", meaning));
    });
    return [
      element("p", "spaced", places.length > 0 && element("code", "quiet", places.join(" inlined at ")), element("code", "", row.text?.trim())),
      element(
        "p",
        "spaced",
        fact("Samples", samples ? `${number(row.samples ?? 0)} of ${number(samples)}` : null),
        stalls,
        fact("Waits for", row.waitsFor?.join("; ") || null),
        fact("Executed", number(row.executed)),
        fact("Active threads per warp", threadsPerWarp(row)),
        row.metrics.map((metric) => fact(...metric)),
      ),
    ];
  }

  /** Returns the indices of the kernel's listings. It has one for each of its cubins. */
  listingsOf(kernel) {
    return [...this.menu.options].filter((option) => Number(option.dataset.kernel) === kernel).map((option) => option.index);
  }

  has(kernel) {
    return this.listingsOf(kernel).length > 0;
  }

  /** Opens the kernel's listing, at that line if it has it. */
  async reveal(kernel, file, line) {
    if (!this.has(kernel)) return false;
    const lineIn = ({ lines, files }) => lines.findIndex((row) => samePlace(row.place, [files.indexOf(file), line]));
    const own = await Promise.all(this.listingsOf(kernel).map(readListing));
    const listing = own.find((each) => lineIn(each) >= 0) ?? own[0];
    this.show(listing);
    if (lineIn(listing) >= 0) this.choose(this.lines, lineIn(listing));
    byId("source").scrollIntoView();
    (listing.lines.length ? this.lines : this.instructions).list.focus({ preventScroll: true });
    return true;
  }

  save() {
    return { index: this.listing.index, chosen: this.chosen };
  }

  async restore({ index, chosen }) {
    if (index !== this.listing.index) this.show(await readListing(index));
    if (chosen) this.choose(this[chosen[0]], chosen[1]);
  }
}
