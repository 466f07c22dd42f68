// Helpers for building elements, handling keys and searching.
// The scripts are joined into one module, in the order that page.py gives.

const byId = (id) => document.getElementById(id);

/** Makes an element. Strings become text nodes, never markup. Children that are null, false or "" are skipped. */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter((child) => child != null && child !== false && child !== ""));
  return node;
}

function button(className, action, ...children) {
  const node = element("button", className, ...children);
  node.type = "button";
  node.addEventListener("click", action);
  return node;
}

/** Returns the URL fragment for a place in a section. The values are percent-encoded. */
const fragmentOf = (section, place) => `#${section}?${new URLSearchParams(place)}`;

/** Returns a link that navigation.js follows to a kernel, a line or a time. */
function link(section, place, text, className) {
  const node = element("a", className, text);
  node.href = fragmentOf(section, place);
  return node;
}

/** Returns a label with its value, or null where there is no value. */
function fact(label, value) {
  return value == null ? null : element("span", "", element("span", "quiet", `${label} `), value);
}

/** Binds each action to the key that it is named after. Shortcuts of the browser are left alone. */
function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  });
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** Returns the first index from `low` on at which `reached` holds, or `high`. */
function bisect(low, high, reached) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/**
 * Returns a test of whether a text holds every word of the query, in any case; or null for no words.
 * A `*` parts words as a space does, so that the table's `step *` finds the timeline's `step 7`.
 */
function searchFor(query) {
  const words = query.toLowerCase().split(/[\s*]+/).filter(Boolean);
  if (!words.length) return null;
  return (text) => {
    const lowered = text.toLowerCase();
    return words.every((word) => lowered.includes(word));
  };
}

/** Returns what every search looks at in a kernel, beside the short name that is shown. */
const searchedIn = (details) => (details ? `${details.name} ${details.family ?? ""}` : "");
