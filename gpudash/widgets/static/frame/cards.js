// One card per GPU: is it busy, how full is it, is anything wrong. A click chooses it.

import { make, setChildren } from "../core/dom.js";
import { deviceLabel, formatField, timeOfDay } from "../core/format.js";

/** @import {Context, Result} from "../core/types" */

/**
 * @param {string} label
 * @param {string} text
 * @param {number | null | undefined} full
 * @param {[string, number | null | undefined][]} layers the meaning and size of each, back to front
 * @param {string} hint
 */
function meter(label, text, full, layers, hint) {
  const bars = layers.map(([meaning, size]) => {
    const bar = make("span");
    bar.style.width = `${full && size ? Math.min(100, (100 * size) / full).toFixed(1) : 0}%`;
    bar.style.background = `var(--gd-${meaning})`;
    return bar;
  });
  const track = make("span", { class: "gd-track" }, ...bars);
  return make("span", { class: "gd-meter", title: hint }, make("span", {}, label), track, make("b", {}, text));
}

/**
 * @param {Result} device
 * @param {Result | undefined} telemetry
 * @param {number | undefined} ooms
 */
function troubles(device, telemetry, ooms) {
  const unread = Object.values(telemetry?.missing ?? {}).find((reason) => /lost|not answering/.test(reason));
  return [
    ooms && `out of memory ×${ooms}`,
    telemetry?.throttle_reasons?.length && `slowed: ${formatField(telemetry, "throttle_reasons")}`,
    device.index === null && device.nvml_index !== null && "hidden from CUDA",
    unread,
  ].filter(Boolean);
}

/**
 * @param {Result} device
 * @param {Result | undefined} telemetry
 * @param {Result | undefined} memory
 * @param {number | undefined} raisedOoms those that reached Python, where the source tells them apart
 * @param {string | null} age what to say if the figures are not those of now
 */
function contents(device, telemetry, memory, raisedOoms, age) {
  const shown = (/** @type {string} */ field) => formatField(telemetry, field);
  const name = make("span", { title: device.uuid ?? "" }, device.name ?? "Unnamed GPU");
  const sensors = age ?? `${shown("power_watts")} · ${shown("temperature_celsius")}`;
  const ours = `${formatField(memory, "allocated_bytes")} allocated, ${formatField(memory, "reserved_bytes")} reserved`;
  return [
    make("span", { class: "gd-card-title" }, make("b", {}, deviceLabel(device)), name, make("span", {}, sensors)),
    meter(
      "Busy",
      shown("utilization_percent"),
      100,
      [["busy", telemetry?.utilization_percent]],
      telemetry?.missing?.utilization_percent ?? "The share of time in which a kernel was running",
    ),
    meter(
      "Memory",
      `${shown("used_bytes")} / ${shown("total_bytes")}`,
      telemetry?.total_bytes,
      [
        ["driver", telemetry?.used_bytes],
        ["reserved", memory?.reserved_bytes],
        ["allocated", memory?.allocated_bytes],
      ],
      telemetry?.missing?.used_bytes ?? `Used by all processes. This one: ${memory?.missing?.reserved_bytes ?? ours}`,
    ),
    ...troubles(device, telemetry, raisedOoms ?? memory?.oom_count).map((text) =>
      make("span", { class: "gd-trouble" }, text),
    ),
  ];
}

/** @param {Context} context */
export function cards({ link, view }) {
  const element = make("div", { class: "gd-cards", role: "group", "aria-label": "GPUs" });
  /** @param {string} key */
  const card = (key) => {
    const click = () => {
      view.chosenDeviceKey = key;
      view.redraw();
    };
    return make("button", { type: "button", class: "gd-card", "data-device": key, click });
  };
  let shownKeys = "";
  return {
    element,
    /** @param {Result | undefined} chosen */
    draw(chosen) {
      const keys = view.devices.map(({ key }) => key);
      if (keys.join() !== shownKeys) element.replaceChildren(...keys.map(card)); // or a card would lose the focus
      shownKeys = keys.join();
      const isOld = !link.connection.isPresent && link.connection.state !== "replay";
      element.classList.toggle("gd-old", isOld);
      const age = isOld ? `as of ${timeOfDay(view.now)}` : null;
      view.devices.forEach((device, index) => {
        const part = (/** @type {string} */ name) => view.part(`${name}/${device.key}`);
        const parts = contents(device, part("telemetry"), part("memory"), part("ooms"), age);
        setChildren(element.children[index], parts);
        element.children[index].ariaPressed = String(device === chosen);
      });
    },
  };
}
