const ROWS_PER_STEP = 200;
const TABLE_LAYOUTS = ["plain", "stacked", "listed"]; // from the widest down; see table_layouts.css

/** Sorts, filters and pages the rows that the template wrote, in a layout that fits the screen. */
class Table {
  constructor(root) {
    this.root = root;
    this.body = root.querySelector("tbody");
    this.written = [...this.body.rows];
    this.rows = this.written;
    this.limit = this.first = Number(root.dataset.first);
    this.order = null; // the column that the rows are sorted by, and whether it descends
    this.matches = null;
    this.details = new Map(); // for a row, the one that is open under it

    this.more = button("", () => this.show(this.limit + ROWS_PER_STEP));
    this.fewer = button("", () => this.show(this.first), "Show fewer");
    this.status = element("span", "quiet");
    this.status.setAttribute("role", "status");
    root.firstElementChild.after(element("div", "spaced", this.more, this.fewer, this.status));

    this.headings = [...root.querySelectorAll("th")];
    if (this.rows.length > 1) this.addSorters();
    this.search = root.closest("section").querySelector("input[type=search]");
    this.search?.addEventListener("input", () => this.filter());
  }

  /** Figures start with the largest, and text with A. A second click turns the order round. */
  addSorters() {
    this.headings.forEach((heading, column) => {
      const descending = () => (heading.ariaSort ? heading.ariaSort === "ascending" : heading.classList.contains("figure"));
      heading.replaceChildren(button("", () => this.sort([column, descending()]), heading.textContent));
    });
  }

  /** Returns the text in which the search looks for a row. */
  textOf(row) {
    return row.cells[0].textContent;
  }

  filter() {
    const test = searchFor(this.search?.value ?? "");
    this.matches = test && new Set(this.rows.filter((row) => test(this.textOf(row))));
    this.show();
  }

  /** An order of null puts the rows back as they were written. */
  sort(order) {
    if (String(order) === String(this.order)) return;
    this.order = order;
    for (const each of this.headings) each.removeAttribute("aria-sort");
    if (order) this.headings[order[0]].ariaSort = order[1] ? "descending" : "ascending";
    this.rows = order ? this.sorted(this.comparison(...order)) : this.written;
    for (const row of this.rows) {
      this.body.append(row);
      if (this.details.has(row)) row.after(this.details.get(row));
    }
    this.show();
  }

  sorted(compare) {
    return this.rows.toSorted(compare);
  }

  /** Returns a function that compares two rows. What was not measured comes last either way. */
  comparison(column, descending) {
    const isFigure = this.headings[column].classList.contains("figure");
    const keyOf = (cell) => {
      if (cell.classList.contains("none")) return null;
      return isFigure ? Number(cell.dataset.value) : cell.textContent;
    };
    const keys = new Map(this.rows.map((row) => [row, keyOf(row.cells[column])]));
    const compare = isFigure ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    return (one, other) => {
      const [a, b] = [keys.get(one), keys.get(other)];
      if (a === null || b === null) return (a === null) - (b === null);
      return descending ? compare(b, a) : compare(a, b);
    };
  }

  /** Returns the rows that would be shown if there were no limit. */
  wanted() {
    return this.rows.filter((row) => this.matches?.has(row) ?? true);
  }

  show(limit = this.limit) {
    this.limit = limit;
    const wanted = this.wanted();
    const shown = new Set(wanted.slice(0, limit));
    for (const row of this.rows) {
      row.hidden = !shown.has(row);
      if (this.details.has(row)) this.details.get(row).hidden = row.hidden;
    }
    const focused = document.activeElement;
    const rest = wanted.length - limit;
    this.more.hidden = rest <= 0;
    this.more.textContent = `Show ${rest > ROWS_PER_STEP ? `${ROWS_PER_STEP} of ` : ""}${number(rest)} more`;
    this.fewer.hidden = shown.size <= this.first;
    this.status.textContent = this.matches ? `${number(this.matches.size)} of ${number(this.rows.length)} match` : "";
    this.fit();
    // When one of the two buttons is hidden, the other takes the keyboard's focus.
    if (focused === this.more && this.more.hidden) this.fewer.focus({ preventScroll: true });
    if (focused === this.fewer && this.fewer.hidden) this.more.focus();
  }

  /** Takes the first layout in which the shown rows need no sideways scrolling. */
  fit() {
    if (this.root.closest("details:not([open])")) return;
    const frame = this.root.firstElementChild;
    const scrolled = scrollY;
    for (const layout of TABLE_LAYOUTS) {
      this.root.dataset.layout = layout;
      if (frame.scrollWidth <= frame.clientWidth) break;
    }
    // A layout that was only tried may have shortened the page, and so scrolled it.
    if (scrollY < scrolled) scrollTo(0, scrolled);
  }

  save() {
    return { search: this.search?.value, order: this.order, limit: this.limit };
  }

  restore({ search, order, limit }) {
    if (this.search) this.search.value = search;
    this.sort(order);
    this.limit = limit;
    this.filter();
  }
}
