// One setting's control. It shows torch's value; a change that has not happened yet is written beside it.

import { button, make, setText, uniqueId } from "../core/dom.js";
import { dated, sentence, timeOfDay } from "../core/format.js";

/** @import {Context, Result} from "../core/types" */
/** @typedef {boolean | number | string} Value */

// For this long a control keeps the user's choice, so that it does not flick back before the kernel answers.
const ANSWER_MS = 800;

/** @param {Value} value */
export const spoken = (value) => (value === true ? "on" : value === false ? "off" : String(value));

/** @param {Result} setting */
function inputFor(setting) {
  if (typeof setting.default === "boolean") return make("input", { type: "checkbox", role: "switch" });
  if (typeof setting.default === "number") return make("input", { type: "number", min: "0", step: "any" });
  if (!setting.choices.length) return make("input", { type: "text", spellcheck: "false" });
  return make(
    "select",
    {},
    ...setting.choices.map((/** @type {Value} */ choice) => make("option", {}, String(choice))),
  );
}

/** The input for one setting, with its help, its pending change and its question before a risky one. */
export class SettingControl {
  /** Sent, and not yet heard by the kernel. @type {{value: Value, at: number} | null} */
  #sent = null;
  /** @type {{value: Value, risk: string} | null} */
  #question = null;
  /** @type {string | null} */
  #refusal = null;
  #isTyping = false;
  #status = make("span", { role: "status" });
  #risk = make("span", { role: "alert" });
  #withdraw = button("Cancel", () => this.#request(this.#setting.value, true));
  #keep = button("Keep as is", () => this.#answer(false));
  #confirmation = make(
    "div",
    { class: "gd-confirm" },
    this.#risk,
    button("Change anyway", () => this.#answer(true)),
    this.#keep,
  );
  #default = make("span");
  #effect = make("p", { class: "gd-effect", hidden: "" });
  #code = make("code", { class: "gd-code" });
  #clear = button("Clear the plans", async () => {
    this.#refusal = dated((await this.#context.link.fetch({ do: "clear_cufft_plans" })).refusal);
  });
  #context;
  #setting;
  /** @type {any} */
  #input;

  /**
   * @param {Context} context
   * @param {Result} setting
   */
  constructor(context, setting) {
    this.#context = context;
    this.#setting = setting;
    const [inputId, helpId] = [uniqueId(), uniqueId()];
    this.#input = Object.assign(inputFor(setting), { id: inputId });
    this.#input.dataset.setting = setting.key;
    this.#input.setAttribute("aria-describedby", helpId);
    this.#input.addEventListener("input", () => (this.#isTyping = ["number", "text"].includes(this.#input.type)));
    this.#input.addEventListener("blur", () => (this.#isTyping = false));
    this.#input.addEventListener("change", () => this.#chosen());
    this.element = make(
      "div",
      { class: "gd-setting" },
      make(
        "label",
        { for: inputId },
        String(setting.label),
        make("code", {}, String(setting.key)),
        ...(setting.recompiles ? [make("span", { title: "Compiled models recompile" }, "⟳")] : []),
      ),
      this.#input,
      make("p", { id: helpId }, `${setting.help} `, this.#default),
      this.#effect,
      this.#code,
      make("div", { class: "gd-pending" }, this.#status, this.#withdraw, this.#clear),
      this.#confirmation,
    );
  }

  #chosen() {
    const { type, checked, value: text } = this.#input;
    const value = type === "checkbox" ? checked : type === "number" && text !== "" ? Number(text) : text;
    const risk = this.#setting.risks.find((/** @type {[Value, string]} */ [risky]) => risky === value)?.[1];
    this.#isTyping = false;
    this.#question = risk ? { value, risk } : null;
    if (!risk) return void this.#request(value, false);
    this.#draw();
    this.#keep.focus();
  }

  /** @param {boolean} goAhead */
  #answer(goAhead) {
    if (goAhead && this.#question) this.#request(this.#question.value, true);
    this.#question = null;
    this.#draw();
    this.#input.focus();
  }

  /**
   * @param {Value} value
   * @param {boolean} confirmed
   */
  async #request(value, confirmed) {
    const sent = (this.#sent = { value, at: performance.now() });
    setTimeout(() => this.#draw(), ANSWER_MS + 50);
    const refusal = await this.#context.link.request({ do: "set", key: this.#setting.key, value, confirmed });
    const risk = refusal?.split("needs confirming: ")[1]; // a number's risk cannot be listed beforehand
    this.#refusal = risk ? null : dated(refusal);
    if (risk) this.#question = { value, risk };
    if (this.#sent === sent) this.#sent = null;
    this.#context.view.redraw();
  }

  /** @param {Result} setting */
  draw(setting) {
    if (setting.value !== this.#setting.value) this.#refusal = null;
    if (this.#input.options && setting.choices.join() !== this.#setting.choices.join())
      this.#input.replaceChildren(...inputFor(setting).children);
    this.#setting = setting;
    this.#draw();
  }

  /**
   * It says "pending" only of a change that is going to happen.
   * @param {Value} value
   */
  #describeWait(value) {
    const { hasProcess, isAnswering, isDeaf } = this.#context.link.connection;
    if (!hasProcess) return null;
    if (!isAnswering) return `You chose “${spoken(value)}”. There is no word yet of whether it took effect.`;
    const until = this.#sent ? isDeaf && "the end of the cell" : this.#setting.pending_until;
    return until ? `Pending: ${spoken(value)}, at ${until}.` : `Asking for ${spoken(value)}…`;
  }

  #draw() {
    const [setting, input, sent] = [this.#setting, this.#input, this.#sent];
    const awaitsAnswer = sent !== null && performance.now() - sent.at < ANSWER_MS;
    input.disabled = setting.value === null || !this.#context.link.accepts("set");
    if (input.disabled) this.#question = null;
    if (!awaitsAnswer && !this.#isTyping) {
      if (input.type === "checkbox")
        Object.assign(input, { checked: setting.value === true, indeterminate: setting.value === null });
      else if (input.value !== String(setting.value ?? "")) input.value = String(setting.value ?? "");
    }
    const waiting = sent ? (awaitsAnswer || sent.value === setting.value ? null : sent.value) : setting.pending;
    const wait = waiting === null ? null : this.#describeWait(waiting);
    const reason = setting.missing?.value;
    const remark =
      this.#refusal ??
      setting.failure ??
      setting.note ??
      (reason && !reason.includes("not imported") ? sentence(reason) : null);
    setText(this.#status, wait ?? remark);
    this.#withdraw.hidden = !wait || input.disabled;
    const [question, process] = [this.#question, this.#context.store.parts.get("origin")?.process];
    setText(this.#risk, question && `Change it to ${spoken(question.value)} in ${process}? ${question.risk}`);
    setText(this.#default, `Default: ${spoken(setting.default)}.`);
    /** @type {Result | undefined} */
    const effect = this.#context.store.parts
      .get("setting_effects")
      ?.findLast((/** @type {Result} */ { keys }) => keys.includes(setting.key));
    const company = effect?.keys.length > 1 ? `, with ${effect?.keys.length - 1} more` : "";
    setText(this.#effect, effect && `The change at ${timeOfDay(effect.time)}${company}: ${effect.text}.`);
    setText(this.#code, setting.code);
    this.#clear.hidden = !setting.key.startsWith("cufft.") || input.disabled;
    this.#status.classList.toggle("gd-error", Boolean(wait || this.#refusal || setting.failure));
    this.#confirmation.hidden = !this.#question;
    this.element.classList.toggle(
      "gd-changed",
      setting.is_changed ?? (setting.value !== null && setting.value !== setting.default),
    );
  }
}
