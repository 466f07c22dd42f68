/** Makes the button switch between the system's theme and the other one. */
function startTheme(repaint) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const show = () => {
    const dark = dataset.theme ? dataset.theme === "dark" : system.matches;
    byId("theme").textContent = dark ? "Light theme" : "Dark theme";
    repaint();
  };
  system.addEventListener("change", () => {
    delete dataset.theme;
    show();
  });
  byId("theme").addEventListener("click", () => {
    if (dataset.theme) delete dataset.theme;
    else dataset.theme = system.matches ? "light" : "dark";
    show();
  });
  show();
}

/** Resolves theme.css's colours for a canvas, each with a stronger twin for thin marks. */
function themeColours(names) {
  const probe = document.body.appendChild(element("span"));
  const colours = {};
  for (const name of names) {
    probe.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(probe).color;
    probe.style.color = `color-mix(in srgb, var(--${name}) 72%, var(--ink))`;
    colours[`thin ${name}`] = getComputedStyle(probe).color;
  }
  probe.remove();
  return colours;
}
