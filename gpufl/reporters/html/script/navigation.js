/**
 * Makes each link a step of the browser's history. Back, Forward and a reload bring back what the
 * page showed at that step: searches, open rows, selections, the scroll position and the focus.
 *
 * A fragment is a section's id, perhaps with a place in it: `#source?kernel=3&line=11`.
 */
class Steps {
  /**
   * Each part has `save()` and `restore()`. `destinations` has a function for each section's id, and
   * `other` for the rest. It goes to a place in the section, and returns whether it found that.
   */
  constructor(parts, destinations) {
    Object.assign(this, { parts, destinations });
    this.storageKey = `gpufl ${document.body.dataset.report}`;
    this.views = {};
    this.focused = {};
    try {
      this.views = JSON.parse(sessionStorage.getItem(this.storageKey)) ?? {};
      addEventListener("pagehide", () => {
        this.leave();
        sessionStorage.setItem(this.storageKey, JSON.stringify(this.views));
      });
    } catch {
      // A sandboxed frame has no storage. Its views last until it is reloaded.
    }
    history.scrollRestoration = "manual";
    addEventListener("popstate", () => {
      this.leave();
      this.arrive();
    });
    document.addEventListener("click", (event) => this.onClick(event));
  }

  onClick(event) {
    const anchor = event.target.closest("a[href^='#']");
    if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    this.leave();
    history.pushState(null, "", new URL(anchor.getAttribute("href"), location.href));
    this.arrive();
  }

  leave() {
    if (!this.step) return; // the step's view was not complete yet
    this.views[this.step] = { parts: this.parts.map((part) => part.save()), scrolled: scrollY };
    this.focused[this.step] = document.activeElement;
  }

  async arrive() {
    this.step = null;
    const step = history.state?.step ?? String(Math.random());
    history.replaceState({ step }, "");
    const view = this.views[step];
    if (view) {
      await Promise.all(this.parts.map((part, at) => part.restore(view.parts[at])));
      this.focused[step]?.focus({ preventScroll: true });
      scrollTo(0, view.scrolled);
    } else {
      await this.follow(location.hash);
    }
    this.step = history.state?.step;
  }

  /** A fragment can come from anyone, so it only ever chooses among what the page has. */
  async follow(fragment) {
    const [id, query] = fragment.slice(1).split("?");
    const section = [...document.querySelectorAll("section")].find((each) => each.id === id);
    if (!section) return;
    const { file, ...figures } = Object.fromEntries(new URLSearchParams(query));
    const place = Object.fromEntries(Object.entries(figures).map(([key, text]) => [key, Number(text)]));
    if (await (this.destinations[id] ?? this.destinations.other)({ ...place, file })) return;
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  }
}
