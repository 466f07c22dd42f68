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
