// The only script that every dashboard carries. It unpacks the bundle of the rest, once per page.

const host = /** @type {any} */ (window);
/** @type {Map<string, {app: Promise<any>, provide: (packed: DataView) => void, provided: boolean}>} */
const loads = (host.gpudashLoads ??= new Map());

/** @param {DataView | Uint8Array} packed */
async function unpack(packed) {
  const inflated = new Blob([/** @type {any} */ (packed)]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(inflated).json();
}

/** @param {string} source */
const urlOf = (source) => URL.createObjectURL(new Blob([source], { type: "text/javascript" }));

/** @param {string} source */
async function importPlotly(source) {
  const hostsPlotly = host.Plotly;
  const loaded = await import(
    urlOf(
      `const module={exports:{}},exports=module.exports,define=undefined;\n${source}\nexport default module.exports;`,
    )
  );
  host.Plotly = hostsPlotly;
  return loaded.default;
}

/** @param {DataView | Uint8Array} packed */
async function start(packed) {
  const { plotly, script, css, ...assets } = await unpack(packed);
  document.head.append(Object.assign(document.createElement("style"), { textContent: css }));
  const app = import(urlOf(script));
  // Plotly takes over a second to start, so what needs no chart is shown first.
  assets.plotlyLoaded = importPlotly(plotly).then((Plotly) => void (assets.Plotly = Plotly));
  return { ...(await app), assets: Object.assign(assets, { unpack }) };
}

/**
 * Starts the page of `widgets/offline.py`.
 * @param {string} kind
 */
export async function showOffline(kind) {
  const [assets, data] = ["assets", "data"].map((id) => {
    const text = atob(document.getElementById(id)?.textContent ?? "");
    return new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  });
  const app = await start(assets);
  await app.assets.plotlyLoaded;
  await app.mountOffline(document.querySelector("main"), app.assets, kind, data);
}

/** @param {string} id */
function loadOf(id) {
  if (!loads.has(id)) {
    const load = /** @type {any} */ ({ provided: false });
    load.app = new Promise((resolve) => (load.provide = resolve)).then(start);
    loads.set(id, load);
  }
  return /** @type {NonNullable<ReturnType<typeof loads.get>>} */ (loads.get(id));
}

/**
 * If the page is busy for 2 s while a widget starts, as it can be with Plotly, anywidget drops every message to that
 * widget from then on. This hands them straight to Jupyter's own handler, and fetches the state that was missed.
 * @param {import("./core/types").Model} model
 */
async function hearAfterSlowStart(model) {
  const widget = await model.widget_manager?.get_model(model.get("_options").modelId);
  try {
    await widget?._handle_comm_msg?.({ content: { data: {} } }); // asks for nothing, so only a deaf widget refuses it
  } catch {
    const jupytersModel = Object.getPrototypeOf(widget.constructor.prototype);
    widget.comm?.on_msg(jupytersModel._handle_comm_msg.bind(widget));
    widget.comm?.send({ method: "request_state" }, {});
  }
}

/**
 * Gives a style that hides the summary which `widgets/still.py` puts under a dashboard.
 * @param {string} modelId
 */
function stillHider(modelId) {
  const still = `.gpudash-still-${modelId}`;
  const textContent = `${still}{display:none} :is(.jp-OutputArea-child,.output_area):has(${still}){display:none}`;
  return Object.assign(document.createElement("style"), { textContent });
}

export default () => {
  /** @type {Promise<{mount: (element: HTMLElement) => () => void, close: () => void}>} */
  let session;
  /** @type {ReturnType<typeof loadOf>} */
  let load;
  return {
    // It awaits nothing: anywidget gives up on a slow start.
    /** @param {{model: import("./core/types").Model}} context */
    initialize({ model }) {
      load = loadOf(model.get("_options").assetsId);
      /** @param {DataView} packed */
      const offer = (packed) => packed?.byteLength && ((load.provided = true), load.provide(packed));
      /** @type {import("./core/types").Inbox} */
      const inbox = { early: [[{}, [model.get("_backlog")]]], deliver: (...message) => inbox.early.push(message) };
      offer(model.get("_assets"));
      model.on("msg:custom", (content, buffers) =>
        content.assets ? offer(buffers[0]) : inbox.deliver(content, buffers),
      );
      hearAfterSlowStart(model).catch(console.warn);
      session = load.app.then((app) => app.connect(model, inbox, app.assets));
      return () => session.then((opened) => opened.close());
    },
    /** @param {{model: import("./core/types").Model, el: HTMLElement}} context */
    render({ model, el }) {
      const advice = document.body.dataset.voila ? "" : " If the kernel has been restarted, run this cell again.";
      el.textContent = `gpudash is waiting for the kernel.${advice}`;
      const hider = document.head.appendChild(stillHider(model.get("_options").modelId));
      const giveUp = setTimeout(() => (hider.disabled = true), 10000);
      const ask = () => load.provided || model.send({ do: "assets" });
      const timers = [setTimeout(ask, 200 + 800 * Math.random()), setInterval(ask, 15000), giveUp];
      const mounted = session.then((opened) => opened.mount(el));
      mounted.then(
        () => (clearTimeout(giveUp), (hider.disabled = false)),
        (error) => (el.textContent = `gpudash could not start: ${error}`),
      );
      return () => (timers.forEach(clearTimeout), hider.remove(), mounted.then((unmount) => unmount()));
    },
  };
};
