// Runs in the served page, before Voila's own code.

// "light" is Voila's default, so it is the user's choice only when it is in the address.
if (document.currentScript?.dataset.theme === "light" && !new URLSearchParams(location.search).has("theme")) {
  document.documentElement.dataset.gpudashTheme = "system";
}

const xsrfToken = () => document.cookie.match(/\b_xsrf=([^;]*)/)?.[1];

// Voila ends a tab's kernel with a request that needs this cookie, and never sets it.
if (!xsrfToken()) {
  const digits = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0"));
  document.cookie = `_xsrf=${digits.join("")}; path=/; SameSite=Lax`;
}

// And it sends that request only from `beforeunload`, which browsers often skip.
let voilaHasAsked = false;
addEventListener("beforeunload", () => void (voilaHasAsked = true));
addEventListener("pagehide", () => {
  const { baseUrl, kernelId } = JSON.parse(document.getElementById("jupyter-config-data")?.textContent ?? "{}");
  if (voilaHasAsked || !kernelId) return;
  navigator.sendBeacon(`${baseUrl}voila/api/shutdown/${kernelId}`, new URLSearchParams({ _xsrf: xsrfToken() ?? "" }));
});

// ipywidgets looks for an output's widget every 100 ms for 2 s, but not after the last wait. If all widgets have been
// restored by then, it shows "model not found" for good. So the restore is made to end after that wait.
/** @param {any} manager */
function delayEndOfRestore(manager) {
  const makeModel = manager.new_model.bind(manager);
  manager.new_model = async (/** @type {unknown[]} */ ...given) => {
    const model = await makeModel(...given);
    await new Promise((resolve) => setTimeout(resolve, 100));
    return model;
  };
}

// Voila assigns this once it has started.
Object.defineProperty(window, "jupyterapp", {
  configurable: true,
  set(app) {
    Object.defineProperty(window, "jupyterapp", { value: app, writable: true });
    app.widgetManagerPromise?.promise.then(delayEndOfRestore);
  },
});

// A load can fail in Voila's own code or in the kernel, and the page would then stay blank.
const PATIENCE_MS = 20_000;
addEventListener("load", () => {
  const reload = Object.assign(document.createElement("button"), { textContent: "Reload" });
  reload.addEventListener("click", () => location.reload());
  const offer = Object.assign(document.createElement("p"), { className: "gpudash-offer" });
  offer.append(
    "The dashboard has not appeared. If reloading does not help, the server's terminal has the cause. ",
    reload,
  );
  const since = performance.now();
  const timer = setInterval(() => {
    if (document.querySelector(".gpudash, .gpudash-refusal")) {
      clearInterval(timer);
      offer.remove();
    } else if (!offer.isConnected && performance.now() - since > PATIENCE_MS) document.body.prepend(offer);
  }, 500);
});
