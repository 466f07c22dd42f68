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
      row.cells[0].replaceChildren(button("opener", () => this.toggle(row), row.cells[0].textContent));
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
