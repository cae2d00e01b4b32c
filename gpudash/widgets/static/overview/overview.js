// The Overview tab: what is wrong, how fast the steps are, and the driver's view of a GPU.

import { Chart } from "../core/chart.js";
import { make, setChildren } from "../core/dom.js";
import { deviceLabel, momentLabel, sentence } from "../core/format.js";
import { Table } from "../core/table.js";
import { stepVerdict } from "../steps/verdict.js";

/** @import {Context, Panel, Result} from "../core/types" */

const SENSORS = {
  Utilization: "utilization_percent",
  "Free memory": "free_bytes",
  Power: "power_watts",
  "Power limit": "power_limit_watts",
  Temperature: "temperature_celsius",
  "SM clock": "sm_clock_mhz",
  "SM clock, maximum": "max_sm_clock_mhz",
  "Memory clock": "memory_clock_mhz",
  "Slowed by": "throttle_reasons",
};

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function overview(context) {
  const chart = new Chart(context, "overview");
  const sensors = new Table("Now");
  const processes = new Table("Processes", ["Command", "PID", "User", "Memory"]);
  const sampling = context.store.parts.get("sampling_note") ?? "Sampled every 1 to 3 s.";
  const caption = make("p", { class: "gd-caption" }, `${sampling} Drag to zoom; double-click to return.`);
  const findings = make("div", { class: "gd-findings", role: "group", "aria-label": "Findings" });
  const verdict = stepVerdict(context);
  const tables = make("div", { class: "gd-columns" }, processes.element, sensors.element);
  return {
    element: make("div", {}, findings, verdict.element, chart.element, caption, tables),
    draw(device) {
      if (!device) return;
      chart.draw(device);
      verdict.draw();
      const found = (context.view.part("findings") ?? []).map((/** @type {Result} */ finding) => {
        const where = context.view.devices.find(({ key }) => key === finding.device_key);
        const text = make("b", {}, `${where ? `${deviceLabel(where)}: ` : ""}${finding.text}`);
        return make("p", {}, text, ` ${finding.evidence} ${finding.advice}`);
      });
      setChildren(findings, found);
      const telemetry = context.view.part(`telemetry/${device.key}`);
      sensors.title = momentLabel(context);
      sensors.draw(Object.entries(SENSORS).map(([label, field]) => [label, [telemetry, field]]));
      /** @type {Result[]} */
      const listed = telemetry?.processes ?? [];
      const whyEmpty = telemetry?.missing?.processes ?? (telemetry ? "no process is using this GPU" : "not read yet");
      const isLive = context.link.connection.isPresent;
      processes.title = isLive ? "Processes" : `Processes ${momentLabel(context).toLowerCase()}`;
      processes.draw(
        listed.map((process) => [
          process.is_self && isLive ? `${process.name} (this one)` : [process, "name"],
          [process, "pid"],
          [process, "user"],
          [process, "used_bytes"],
        ]),
        listed.length ? null : sentence(whyEmpty),
      );
    },
    close: () => chart.close(),
  };
}
