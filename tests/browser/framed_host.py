"""An imitation of a host that gives each output a frame of its own, as Colab and VS Code do, on a real kernel.

With `passes_only_answers` it drops, as Colab does, what the kernel sends while it handles no cell and no message.
"""

import base64
import json
import queue

from jupyter_client import KernelManager

# What anywidget gives a widget's code, over two functions that the test provides.
_FRAME = """async ({id, state, buffers}) => {
    const view = (text) => new DataView(Uint8Array.from(atob(text), (each) => each.charCodeAt(0)).buffer);
    for (const [name, text] of Object.entries(buffers)) state[name] = view(text);
    const listeners = [];
    window.deliver = (content, texts) => listeners.forEach((listener) => listener(content, texts.map(view)));
    const model = {
        get: (name) => state[name],
        on: (_, listener) => listeners.push(listener),
        send: (content) => void toKernel(id, content),
    };
    const widget = (await import(URL.createObjectURL(new Blob([state._esm], {type: "text/javascript"})))).default();
    widget.initialize({model});
    widget.render({model, el: document.body.appendChild(document.createElement("div"))});
}"""


def _text(buffer):
    return base64.b64encode(buffer).decode()


class FramedHost:
    def __init__(self, page, folder, environment, frame_html, *, passes_only_answers=False):
        self.page, self.frames, self.dropped = page, {}, 0
        self._frame_html, self._models, self._busy_with = frame_html, {}, set()
        self._passes_only_answers = passes_only_answers
        self._manager = KernelManager()
        self._manager.start_kernel(env=environment, cwd=folder)
        self._client = self._manager.client()
        self._client.start_channels()
        self._client.wait_for_ready(timeout=90)
        page.expose_function("toKernel", self._to_kernel)
        (folder / "host.html").write_text("<!doctype html><body></body>")
        page.goto((folder / "host.html").as_uri())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.goto("about:blank")
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)

    def run(self, code):
        """Returns at once."""
        self._busy_with.add(self._client.execute(code))

    def until(self, probe, seconds=90):
        """Passes messages on until the probe gives something true."""
        for _ in range(seconds * 20):
            self._pass_on()
            if answer := probe():
                return answer
            self.page.wait_for_timeout(50)
        raise AssertionError(f"still {answer!r} after {seconds} s")

    def _to_kernel(self, model_id, content):
        data = {"method": "custom", "content": content}
        self._client.shell_channel.send(self._client.session.msg("comm_msg", {"comm_id": model_id, "data": data}))

    def _pass_on(self):
        shown = []
        while True:
            try:
                message = self._client.get_iopub_msg(timeout=0.001)
            except queue.Empty:
                break
            shown += self._take(message["msg_type"], message["content"], message)
        for model_id in shown:
            self._show(model_id)

    def _take(self, kind, content, message):
        """Gives the models that are to be displayed."""
        assert kind != "error", "\n".join(content["traceback"])
        data, buffers = content.get("data", {}), [*map(_text, message["buffers"])]
        if kind == "status":
            is_busy = content["execution_state"] == "busy"
            (self._busy_with.add if is_busy else self._busy_with.discard)(message["parent_header"].get("msg_id"))
        elif kind == "display_data":
            return [view["model_id"] for name, view in data.items() if "widget-view" in name]
        elif kind == "comm_msg" and self._passes_only_answers and not self._busy_with:
            self.dropped += 1
        elif kind in ("comm_open", "comm_msg") and "state" in data:
            model = self._models.setdefault(content["comm_id"], {"id": content["comm_id"], "state": {}, "buffers": {}})
            model["state"] |= data["state"]
            model["buffers"] |= {path[0]: text for path, text in zip(data["buffer_paths"], buffers, strict=True)}
        elif kind == "comm_msg" and (frame := self.frames.get(content["comm_id"])):
            frame.evaluate("([content, buffers]) => deliver(content, buffers)", [data["content"], buffers])
        return []

    def _show(self, model_id):
        add = f"""() => new Promise((onload) => document.body.append(Object.assign(document.createElement("iframe"),
            {{srcdoc: {json.dumps(self._frame_html)}, width: 1200, height: 520, onload}})))"""
        self.page.evaluate(add)
        self.frames[model_id] = self.page.frames[-1]
        self.frames[model_id].evaluate(_FRAME, self._models[model_id])
