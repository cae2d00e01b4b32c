// Builds and updates elements. Text is only ever set as text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | ((event: any) => void)>} attributes a function listens to the event of that name
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

/**
 * @param {string} label
 * @param {(event: MouseEvent) => void} click
 */
export const button = (label, click) => make("button", { type: "button", class: "gd-button", click }, label);

/**
 * Hides an element that has no text. Unchanged text is left alone, so that it can be selected and copied.
 * @param {HTMLElement} element
 * @param {string | null | undefined} text
 */
export function setText(element, text) {
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
  element.hidden = !text;
}

/**
 * Replaces only the children that differ, for the same reason.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function setChildren(parent, children) {
  children.forEach((child, index) => {
    const present = parent.children[index];
    if (!present) parent.append(child);
    else if (!present.isEqualNode(child)) present.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
}

/**
 * Buttons of which one is pressed, at first the first.
 * @param {string} label
 * @param {string[]} names
 * @param {() => void} onChange
 */
export function choice(label, names, onChange) {
  /** @param {string} name */
  const press = (name) => {
    control.chosen = name;
    for (const each of buttons) each.ariaPressed = String(each.textContent === name);
  };
  const buttons = names.map((name) => button(name, () => (press(name), onChange())));
  const element = make("div", { class: "gd-choice", role: "group", "aria-label": label }, ...buttons);
  const control = { element, chosen: "", press };
  press(names[0]);
  return control;
}

/** A paragraph for a refusal, hidden while there is none. */
export const errorLine = () => make("p", { class: "gd-error", role: "alert", hidden: "" });

/**
 * Scrolls no further than it takes to bring an answer into view.
 * @param {Element} element
 */
export const reveal = (element) => element.scrollIntoView({ block: "nearest" });

/** Gives a function that does its work only if its inputs differ from those of the last time. */
export function whenChanged() {
  /** @type {unknown[] | null} */
  let last = null;
  return (/** @type {unknown[]} */ inputs, /** @type {() => unknown} */ work) => {
    if (inputs.every((input, index) => last && input === last[index])) return;
    work();
    last = inputs;
  };
}

/**
 * @param {string} title
 * @param {string} suffix
 */
export const fileName = (title, suffix) =>
  `${title.replace(/(\.(pickle|pkl|json|gz))+$/, "").replace(/[^\w.-]+/g, "-")}.${suffix}`;

/**
 * @param {string | DataView} content
 * @param {string} name
 */
export function download(content, name) {
  const href = URL.createObjectURL(new Blob([/** @type {any} */ (content)], { type: "application/octet-stream" }));
  // VS Code saves the file itself, and hears the click only from a link that is in the document.
  const link = document.body.appendChild(make("a", { href, download: name, hidden: "" }));
  link.click();
  link.remove();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * A page that is served over plain HTTP from another host has no clipboard API.
 * @param {string} text
 * @returns {Promise<boolean>} whether it worked
 */
export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const area = document.body.appendChild(make("textarea", {}, text));
    area.select();
    const worked = document.execCommand("copy");
    area.remove();
    return worked;
  }
}

let idCount = 0;
export const uniqueId = () => `gpudash-${++idCount}`;
