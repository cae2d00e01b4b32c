// What the host knows of the kernel. Hosts other than Jupyter and Voila may know nothing, and then silence must tell.

/** @import {Evidence, Model} from "./types" */

const GONE = ["restarting", "autorestarting", "terminating", "dead"];

/** Whether this is a Voila page, which has no cells to run again. */
export const isServed = () => Boolean(document.body.dataset.voila);

/**
 * Gives a function that tells whether the widget's kernel can still be reached.
 * @param {Model} model
 * @returns {() => Evidence["kernel"]}
 */
export function watchKernel(model) {
  const manager = model.widget_manager;
  const kernel = manager?.kernel;
  /** @type {any} */
  let widget;
  manager?.get_model(model.get("_options").modelId)?.then((found) => (widget = found), console.warn);
  return () => {
    // A restart is soon over, but it leaves the widget's comm closed for good.
    const isClosed = widget?.comm_live === false || widget?.comm?.jsServicesComm?.isDisposed;
    if (isClosed || GONE.includes(kernel?.status ?? "")) return "gone";
    return (kernel?.connectionStatus ?? "connected") === "connected" ? "connected" : "unreachable";
  };
}
