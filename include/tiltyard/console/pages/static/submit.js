import { api, submissionUrl } from "./api.js";
import { find, tell } from "./dom.js";
import { showForecast } from "./forecast.js";

const ESCAPES = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t" };
const UNESCAPES = Object.fromEntries(Object.entries(ESCAPES).map((pair) => pair.toReversed()));
const SAMPLE = {
  bot_name: "Guide",
  memory: "A cheerful mountain guide who loves a good story.",
  prompt: "A hut below the summit, on the evening before the climb.",
  chat_history: [
    { sender: "Guide", message: "Come in, the soup is still warm." },
    { sender: "user", message: "Thanks! How early do we leave?" },
  ],
};
const PREVIEW_DELAY_MS = 200;
const CHECK_DELAY_MS = 600;

const [form, buttons, outcome, forecast, preview] = ["#request", "#buttons", "#outcome", "#forecast", "#preview"].map(find);
const format = find('[data-formatter=""]');
const query = form.dataset.source ? `?source=${encodeURIComponent(form.dataset.source)}` : "";
const maySubmit = !("readOnly" in form.dataset);

const unescaped = (text) => text.replace(/\\[\\nrt]/g, (escape) => UNESCAPES[escape]);

/** A number is sent as it was typed, so that the server keeps it or says why not. */
function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  if (field.dataset.kind === "template") return unescaped(field.value);
  if (field.dataset.kind === "stops") return stopWords(field.value);
  if (field.dataset.kind === "prose") return field.value || ("wasEmpty" in field.dataset ? "" : null);
  if (field.dataset.kind === "members") return field.value.split(/(?<=_v\d+) /); // the server splits at commas and lines
  return field.value.trim() || null;
}

function stopWords(text) {
  if (text.trim() === "[]") return [];
  const words = text.split("\n").filter(Boolean).map(unescaped);
  return words.length ? words : null;
}

/** The preset, if it is one that has no templates of text. */
function presetAlone() {
  const preset = format?.querySelector("[data-presets]").value;
  return ["default", "chat_template"].includes(preset) ? preset : null;
}

/** An empty field is sent as null, which leaves it to the defaults. */
function request() {
  const formatter = presetAlone();
  const fields = [...form.querySelectorAll("[name]")].filter((field) => !(formatter && format.contains(field)));
  return { ...Object.fromEntries(fields.map((field) => [field.name, valueOf(field)])), formatter };
}

// With the same key, the server makes one submission of a request, however often an answer is lost.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
let key = newKey();

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (buttons.disabled) return;
  buttons.disabled = true; // and so they stay while the next page loads
  clearTimeout(checkTimer);
  tell(outcome, "Submitting…");
  try {
    location.assign(submissionUrl((await api(`models/submit${query}`, request(), { "Idempotency-Key": key })).submission_id));
  } catch (error) {
    if (error.status) key = newKey();
    tell(outcome, error.status ? error.message : `${error.message} Sending it again cannot make a second submission.`, "bad");
    buttons.disabled = false;
    buttons.querySelector("button").focus();
  }
});

let checkTimer;
let checked = null; // the request that the forecast shows or is waiting for

async function check() {
  clearTimeout(checkTimer);
  const fields = request();
  const asked = (checked = { text: JSON.stringify(fields) });
  showForecast(forecast, { note: "Checking…" });
  const answer = await api(`forecast${query}`, fields).catch((error) => ({ error: error.message }));
  if (checked === asked) showForecast(forecast, answer);
}

// Not while a field is typed in, or the hub would be asked about every half of a name.
function checkSoon() {
  clearTimeout(checkTimer);
  checkTimer = setTimeout(() => !checked && !buttons.disabled && form.checkValidity() && check(), CHECK_DELAY_MS);
}

find("#check").addEventListener("click", () => form.reportValidity() && check());

let previewTimer;
async function showPreview() {
  const askedAt = previewTimer;
  const shown = await api(`preview${query}`, { request: request(), chat: SAMPLE }).catch((error) => ({ error: error.message }));
  if (askedAt !== previewTimer) return; // the form has changed since
  preview.textContent = shown.error ?? shown.model_input;
  preview.classList.toggle("error", "error" in shown);
  preview.ariaBusy = "false";
  find("#reward-preview").textContent = shown.reward_input ?? "";
  tell(find("#preview-warnings"), shown.warnings?.join("\n"), "warning");
}

function applyPreset(group, target) {
  const presets = group.querySelector("[data-presets]");
  if (target !== presets) presets.value = ""; // "custom", which has no fields
  for (const [name, value] of Object.entries(JSON.parse(presets.selectedOptions[0].dataset.fields ?? "{}"))) {
    const field = form.elements[group.dataset.formatter + name];
    if (!field) continue;
    if (field.type === "checkbox") field.checked = value;
    else field.value = value.replace(/[\\\n\r\t]/g, (character) => ESCAPES[character]);
  }
}

/** A revision belongs to its repo, so it goes when another repo is typed, and comes back with the first. */
function followPins(target) {
  for (const pin of form.querySelectorAll("[data-pin-of]")) {
    const repos = pin.dataset.pinOf.split(" ").map((name) => form.elements[name]);
    if (!repos.includes(target)) continue;
    const isSame = repos.every((repo) => repo.value.trim() === repo.defaultValue);
    if (pin.value === (isSame ? "" : pin.defaultValue)) pin.value = isSame ? pin.defaultValue : "";
  }
}

/** Bring all that depends on the fields up to date with them. */
function follow() {
  format?.classList.toggle("own-template", Boolean(presetAlone()));
  for (const note of form.querySelectorAll("[data-format]")) note.hidden = note.dataset.format !== (presetAlone() ?? "text");
  const isPinned = [...form.querySelectorAll("[data-pin-of]")].every((pin) => pin.value.trim() === pin.defaultValue);
  for (const note of form.querySelectorAll("[data-pinned]")) note.hidden = note.dataset.pinned !== `${isPinned}`;
  if (checked?.text !== JSON.stringify(request())) {
    checked = null;
    showForecast(forecast, { note: forecast.dataset.unchecked });
  }
  if (!buttons.disabled) tell(outcome);
  if (preview) {
    preview.ariaBusy = "true";
    clearTimeout(previewTimer);
    previewTimer = setTimeout(showPreview, PREVIEW_DELAY_MS);
  }
}

form.addEventListener("input", ({ target }) => {
  const group = target.closest("[data-formatter]");
  if (group) applyPreset(group, target);
  followPins(target);
  follow();
});
form.addEventListener("change", checkSoon);

// After Back, the browser fills the fields in again without an event, some time after this script has run.
addEventListener("pageshow", () =>
  setTimeout(() => {
    key = newKey();
    checked = null;
    buttons.disabled = !maySubmit;
    follow();
    checkSoon();
  }),
);
follow();
