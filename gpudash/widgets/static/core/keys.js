// Keeps the keys that are pressed on our controls from the notebook, where `x` would cut the cell.

const SUPPRESS = "data-lm-suppress-shortcuts";

/**
 * Saving, running a cell and leaving the output still work from inside a dashboard.
 * @param {KeyboardEvent} event
 */
const isTheHosts = ({ key, ctrlKey, metaKey, altKey, shiftKey }) =>
  ctrlKey || metaKey || altKey || key === "Escape" || (shiftKey && key === "Enter");

/**
 * Returns a function that stops it.
 * @param {HTMLElement} root
 */
export function keepKeys(root) {
  /**
   * JupyterLab sees a key before we do, and leaves it alone only if the focused element itself has the attribute.
   * @param {KeyboardEvent} event
   */
  const beforeJupyterLab = (event) => {
    const { target } = event;
    if (!(target instanceof Element) || !root.contains(target) || isTheHosts(event)) return;
    target.setAttribute(SUPPRESS, "true");
    setTimeout(() => target.removeAttribute(SUPPRESS));
  };
  addEventListener("keydown", beforeJupyterLab, true);
  root.addEventListener("keydown", (event) => isTheHosts(event) || event.stopPropagation()); // for the classic Notebook
  return () => removeEventListener("keydown", beforeJupyterLab, true);
}
