const ROWS_PER_STEP = 200;
const TABLE_LAYOUTS = ["plain", "stacked", "listed"]; // from the widest down; see tables.css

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

const NEGLIGIBLE_SHARE = 0.01;

/** A table whose rows form a tree. Siblings sort among themselves, and a row folds its children. */
class TreeTable extends Table {
  constructor(root) {
    super(root);
    this.parents = new Map();
    this.children = new Map([null, ...this.rows].map((row) => [row, []])); // the roots are under null
    const trail = [null];
    for (const row of this.rows) {
      trail.length = Number(row.cells[0].dataset.depth);
      this.parents.set(row, trail.at(-1));
      this.children.get(trail.at(-1)).push(row);
      trail.push(row);
    }
    this.branches = this.rows.filter((row) => this.children.get(row).length);
    for (const row of this.branches) {
      const [cell] = row.cells;
      const opener = button("opener", () => this.toggle(row));
      // A name that is a link stays one, and only the arrow beside it folds the row.
      if (cell.querySelector("a")) opener.ariaLabel = cell.textContent;
      else opener.append(...cell.childNodes);
      cell.prepend(opener);
    }
    this.closed = this.closedInTree = this.firstFolds();
  }

  /** Opens the largest rows first, as long as only negligible rows are pushed past the limit. */
  firstFolds() {
    const size = (row) => Number(row.querySelector("td:has(.meter)")?.dataset.value ?? 0);
    const closed = new Set(this.branches);
    let shown = this.children.get(null);
    const negligible = NEGLIGIBLE_SHARE * shown.reduce((sum, row) => sum + size(row), 0);
    for (const row of this.branches.toSorted((a, b) => size(b) - size(a))) {
      const at = shown.indexOf(row);
      if (at < 0 || at + 1 >= this.first) continue;
      const opened = shown.toSpliced(at + 1, 0, ...this.children.get(row));
      const pushedOut = shown.slice(at + 1, this.first).filter((each) => opened.indexOf(each) >= this.first);
      if (pushedOut.some((each) => size(each) >= Math.min(negligible, size(row)))) continue;
      shown = opened;
      closed.delete(row);
    }
    return closed;
  }

  /** Opening a row raises the limit, so that its children do not push the rows below out of sight. */
  toggle(row) {
    const before = this.wanted().length;
    if (!this.closed.delete(row)) this.closed.add(row);
    const added = Math.min(this.wanted().length - before, ROWS_PER_STEP);
    this.show(Math.max(this.limit + added, this.first));
  }

  /** A row is found by its whole path, so a match brings the rows under it too. */
  textOf(row) {
    return row ? `${this.textOf(this.parents.get(row))} ${super.textOf(row)}` : "";
  }

  /** A search has folds of its own, all open at first, so that it hides no match. */
  filter() {
    this.closed = searchFor(this.search?.value ?? "") ? new Set() : this.closedInTree;
    super.filter();
  }

  sorted(compare) {
    const under = (parent) => this.children.get(parent).toSorted(compare).flatMap((row) => [row, ...under(row)]);
    return under(null);
  }

  /** The rows above a match stay, to show where it is. */
  wanted() {
    const found = new Set(super.wanted());
    for (const row of found) if (row) found.add(this.parents.get(row));
    const wanted = new Set();
    for (const row of this.rows) {
      const parent = this.parents.get(row);
      if (found.has(row) && (!parent || (wanted.has(parent) && !this.closed.has(parent)))) wanted.add(row);
    }
    return [...wanted];
  }

  show(limit) {
    for (const row of this.branches) row.cells[0].firstChild.ariaExpanded = String(!this.closed.has(row));
    super.show(limit);
  }

  save() {
    return { ...super.save(), closed: this.branches.map((row) => Number(this.closedInTree.has(row))) };
  }

  restore(saved) {
    this.closedInTree = new Set(this.branches.filter((row, at) => saved.closed[at]));
    super.restore(saved);
  }
}
