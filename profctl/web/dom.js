// Builds elements. Strings only ever become text, so no name can be markup.

import { go, href } from "./state.js";

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Record<string, string | false | undefined>} attributes
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes))
    if (value) element.setAttribute(name, value);
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {...Child} children */
export function bar(...children) {
  return h("div", { class: "bar" }, ...children);
}

/** @param {string} text */
export function quiet(text) {
  return h("span", { class: "quiet" }, text);
}

/** @param {import("./api.js").Params} changes @param {...Child} children */
export function link(changes, ...children) {
  return h("a", { href: href(changes) }, ...children);
}

/** An ID lets the control keep the focus when the page is drawn again.
 * @param {string} id @param {string} text @param {() => void} act */
export function button(id, text, act) {
  const element = h("button", { id, type: "button" }, text);
  element.addEventListener("click", act);
  return element;
}

/** @param {string} name @param {string} text @param {boolean} isOn */
export function toggle(name, text, isOn) {
  const element = button(name, text, () => go({ [name]: isOn ? undefined : "1", zoom: undefined }));
  element.setAttribute("aria-pressed", String(isOn));
  return element;
}

/** @param {string} id @param {string} label @param {string[]} options @param {string} chosen
 * @param {(option: string) => void} act */
export function choice(id, label, options, chosen, act = (option) => go({ [id]: option })) {
  const all = options.includes(chosen) ? options : [...options, chosen];
  const select = h(
    "select",
    { id },
    ...all.map((it) => h("option", { selected: it === chosen && "selected" }, it)),
  );
  select.addEventListener("change", () => act(select.value));
  return h("label", {}, label, select);
}

/** A text field that sets a parameter. @param {string} name @param {string} label
 * @param {string | undefined} value @param {string} placeholder */
export function field(name, label, value, placeholder) {
  const input = h("input", { id: name, value, placeholder, size: "12", spellcheck: "false" });
  input.addEventListener("change", () => go({ [name]: input.value.trim(), zoom: undefined }));
  return h("label", {}, label, input);
}

/** @param {string} title @param {string} text */
export function message(title, text, role = "status") {
  return h("div", { class: "message", role }, h("b", {}, title), h("p", {}, text));
}

/** @param {string} colour @param {string} text */
export function legend(colour, text) {
  const swatch = h("span", { class: "swatch" });
  swatch.style.background = colour;
  return h("span", { class: "legend" }, swatch, text);
}

export function isDark() {
  const chosen = document.documentElement.dataset.theme;
  return chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

/** Clears a canvas, and sizes it for the screen's density. @param {HTMLCanvasElement} canvas @param {number} height */
export function prepare(canvas, height) {
  const width = canvas.clientWidth;
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return { pen, width };
}

/** Paints once the canvas is on the page, and whenever its width changes.
 * @param {HTMLCanvasElement} canvas @param {() => void} paint */
export function paintWhenSized(canvas, paint) {
  let width = 0;
  const observer = new ResizeObserver(() => {
    if (!canvas.isConnected && width) observer.disconnect();
    else if (canvas.clientWidth !== width) requestAnimationFrame(paint);
    width = canvas.clientWidth;
  });
  observer.observe(canvas);
}
