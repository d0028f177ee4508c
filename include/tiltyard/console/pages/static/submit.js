import { api, submissionUrl } from "./api.js";
import { find, tell } from "./dom.js";
import { kept, markSent } from "./drafts.js";
import { showForecast } from "./forecast.js";
import { isFilledIn, onSubmit } from "./form.js";
import { followPresets, unescaped } from "./presets.js";
import { focusFirstProblem, showProblems } from "./problems.js";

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
const NO_PREVIEW = "There is no preview until the marked fields are corrected.";

const [form, buttons, outcome, forecast, preview] = ["#request", "#buttons", "#outcome", "#forecast", "#preview"].map(find);
const format = find('[data-formatter=""]');
const query = form.dataset.source ? `?source=${encodeURIComponent(form.dataset.source)}` : "";

/** Numbers and lists are sent as they were typed, so that the server reads them as it reads the trigger form's. */
function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  if (field.dataset.kind === "template") return unescaped(field.value);
  if (field.dataset.kind === "verbatim") return field.value || ("wasEmpty" in field.dataset ? "" : null);
  return field.value.trim() || null;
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
let unanswered = kept("key", () => unanswered);

async function submit() {
  if (buttons.disabled) return;
  buttons.disabled = true; // and so they stay while the next page loads
  clearTimeout(checkTimer);
  tell(outcome, "Submitting…");
  const started = await api(`models/submit${query}`, request(), { "Idempotency-Key": (unanswered ??= newKey()) });
  unanswered = null;
  markSent();
  location.assign(submissionUrl(started.submission_id));
}

function sayWhyNot(message, { status }) {
  if (status) unanswered = null;
  const cause = message || "Nothing was submitted. Correct the marked fields.";
  tell(outcome, status === 0 ? `${cause} Sending it again cannot make a second submission.` : cause, "bad");
  if (!buttons.disabled || status === undefined) return;
  buttons.disabled = false;
  buttons.querySelector("button").focus();
}

let checkTimer;
let checked = null; // the request that the forecast shows or is waiting for

async function check() {
  clearTimeout(checkTimer);
  const fields = request();
  const asked = (checked = { text: JSON.stringify(fields) });
  showForecast(forecast, { note: "Checking…" });
  const answer = await api(`forecast${query}`, fields).catch((failure) => ({ failure }));
  if (checked !== asked) return;
  const error = showProblems(form, answer.failure);
  showForecast(forecast, !answer.failure ? answer : error ? { error } : { note: forecast.dataset.unchecked });
}

// Not while a field is typed in, or the hub would be asked about every half of a name.
function checkSoon() {
  clearTimeout(checkTimer);
  checkTimer = setTimeout(() => !checked && !buttons.disabled && form.checkValidity() && check(), CHECK_DELAY_MS);
}

find("#check").addEventListener("click", async () => {
  if (!isFilledIn(form)) return;
  await check();
  if (buttons.contains(document.activeElement)) focusFirstProblem(form);
});

let previewTimer;
async function showPreview() {
  const askedAt = previewTimer;
  const shown = await api(`preview${query}`, { request: request(), chat: SAMPLE }).catch((failure) => ({ failure }));
  if (askedAt !== previewTimer) return; // the form has changed since
  const error = showProblems(form, shown.failure);
  preview.textContent = shown.model_input ?? (error || NO_PREVIEW);
  preview.classList.toggle("error", Boolean(error));
  preview.ariaBusy = "false";
  find("#reward-preview").textContent = shown.reward_input ?? "";
  tell(find("#preview-warnings"), shown.warnings?.join("\n"), "warning");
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

for (const group of form.querySelectorAll("[data-formatter]")) followPresets(group);
onSubmit(form, submit, sayWhyNot);
form.addEventListener("input", ({ target }) => {
  followPins(target);
  follow();
});
form.addEventListener("change", checkSoon);
follow();
checkSoon();
