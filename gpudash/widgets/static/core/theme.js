// Follows the host's light or dark theme.

/** @param {HTMLElement} root */
export function followTheme(root) {
  const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
  const colabTheme = document.documentElement.getAttribute("theme");
  let isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const followsSystem = document.documentElement.dataset.gpudashTheme === "system"; // set by our Voila template
  if (jpThemeLight && !followsSystem) isDark = jpThemeLight === "false";
  else if (vscodeThemeKind) isDark = !vscodeThemeKind.endsWith("light");
  else if (colabTheme) isDark = colabTheme === "dark";
  // VS Code puts widgets on white, whatever its theme.
  root.classList.toggle("gd-painted", Boolean(vscodeThemeKind));
  root.dataset.theme = isDark ? "dark" : "light";
}

/**
 * Plotly cannot read CSS variables, so it gets their values.
 * @param {HTMLElement} element
 */
export function plotlyTemplate(element) {
  const style = getComputedStyle(element);
  const [text, muted, line, raised] = ["text", "muted", "line", "raised"].map((name) =>
    style.getPropertyValue(`--gd-${name}`).trim(),
  );
  const axis = { gridcolor: line, linecolor: line, ticks: "" };
  return {
    layout: {
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { color: muted, family: style.fontFamily, size: 11 },
      hoverlabel: { bgcolor: raised, bordercolor: line, font: { color: text } },
      xaxis: axis,
      yaxis: axis,
    },
  };
}
