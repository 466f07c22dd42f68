/** The button goes from the system's theme to the other one, and back. */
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

/** The present value of each of theme.css's colours, for a canvas, and a stronger one for thin marks. */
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
