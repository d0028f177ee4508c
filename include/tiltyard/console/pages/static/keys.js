import { api, base } from "./api.js";
import { find, tell } from "./dom.js";
import { onSubmit } from "./form.js";
import { isConfirmed, keepFresh, refresh, report } from "./live_page.js";

const POLL_MS = 10000;
const COSTS_POLL_MS = 60000;

const [creation, secretDialog, editor] = ["#create", "#secret", "#editor"].map(find);
const { secret, copy } = secretDialog.querySelector("form").elements;
const editorForm = editor.querySelector("form");
let edited; // the key in the editor, as the page showed it

const namesIn = (field) => (field.value.trim() ? field.value.split(",") : null);

function inWords({ name, guard, models }) {
  const allowed = models ? `only for ${models.join(", ")}` : "for any model";
  return `The key ${name} ${guard ? "is guarded" : "has no guard"}, and may ask ${allowed}.`;
}

async function revoke(name) {
  const outcome = await api(`keys/${name}/revoke`, {}).then(
    () => [`The key ${name} is revoked.`, "good"],
    (error) => [`${name}: ${error.message}`, "bad"],
  );
  await refresh();
  report(...outcome);
}

const listed = ({ models }) => models?.join(", ") ?? "";

function edit(name, shown) {
  const { rate_limit, guard, models } = editorForm.elements;
  edited = { ...shown, name };
  editor.querySelector("h2").textContent = `Change the key ${name}`;
  editorForm.reset();
  [rate_limit.value, guard.checked, models.value] = [shown.rate_limit, shown.guard, listed(shown)];
  tell(editor.querySelector(".notice"));
  editor.showModal();
}

/** Only what was edited is sent, so a page that is out of date cannot undo another operator's change. */
async function save({ rate_limit, guard, models }) {
  const changes = {};
  if (Number(rate_limit.value) !== edited.rate_limit) changes.rate_limit = Number(rate_limit.value);
  if (guard.checked !== edited.guard) changes.guard = guard.checked;
  if (models.value !== listed(edited)) Object.assign(changes, { models: namesIn(models), any_model: !namesIn(models) });
  const key = await api(`keys/${edited.name}/limit`, changes);
  editor.close();
  await refresh();
  report(`${inWords(key)} It may send ${key.rate_limit} requests a second.`, "good");
}

onSubmit(editorForm, save, (message, error) => {
  if (editor.open) tell(editor.querySelector(".notice"), message, "bad");
  else report(`${edited.name}: ${error.message}`, "bad");
});

async function create(fields) {
  const made = await api("keys", {
    name: fields.name.value.trim(),
    rate_limit: Number(fields.rate_limit.value),
    guard: fields.guard.checked || null, // an untouched box must not take a revoked key's guard off
    models: namesIn(fields.models),
  }).finally(() => void refresh());
  tell(find("#outcome"));
  creation.reset();
  secretDialog.querySelector("h2").textContent = `The key ${made.name}`;
  secret.value = made.key;
  find("#access").textContent = inWords(made);
  secretDialog.showModal();
  secret.select();
}

onSubmit(creation, create, (message, { status }) => {
  const doubt = status === 0 ? " If the key appears below all the same, its secret is lost: revoke it and create it again." : "";
  report(message && `Create key: ${message}${doubt}`, "bad");
});

copy.addEventListener("click", async () => {
  const said = secretDialog.querySelector("small");
  secret.select();
  try {
    await navigator.clipboard.writeText(secret.value);
    said.textContent = "Copied.";
  } catch {
    // A browser gives the clipboard only to pages on HTTPS or on this machine.
    said.textContent = "The browser refused. Copy the selected text.";
  }
});

secretDialog.addEventListener("close", () => (secret.value = secretDialog.querySelector("small").textContent = ""));
editorForm.elements.back.addEventListener("click", () => editor.close());

document.addEventListener("click", async ({ target }) => {
  const name = target.value;
  if (target.matches("[data-revoke]")) {
    const consequence = "Every app that uses it is refused within 5 seconds. This cannot be undone.";
    if (await isConfirmed(`Revoke the key ${name}?`, consequence)) revoke(name);
  } else if (target.matches("[data-key]")) {
    edit(name, JSON.parse(target.dataset.key));
  }
});

keepFresh(POLL_MS);
const showCosts = () => refresh(`${base}keys/costs`);
showCosts();
keepFresh(COSTS_POLL_MS, showCosts);
