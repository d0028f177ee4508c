import { api } from "./api.js";
import { find, tell } from "./dom.js";
import { isConfirmed, keepFresh, refresh, report } from "./live_page.js";

const POLL_MS = 10000;

const [creation, secretDialog, limitDialog] = ["#create", "#secret", "#limit"].map(find);
const { secret, copy } = secretDialog.querySelector("form").elements;
const limitForm = limitDialog.querySelector("form");
let isCreating = false;

async function change(name, route, body, done) {
  const outcome = await api(`keys/${name}/${route}`, body).then(
    () => [done, "good"],
    (error) => [`${name}: ${error.message}`, "bad"],
  );
  await refresh();
  report(...outcome);
}

creation.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isCreating) return;
  isCreating = true;
  const fields = creation.elements;
  try {
    const made = await api("keys", { name: fields.name.value.trim(), rate_limit: fields.rate_limit.valueAsNumber });
    tell(find("#outcome"));
    creation.reset();
    secretDialog.querySelector("h2").textContent = `The key ${made.name}`;
    secret.value = made.key;
    secretDialog.showModal();
    secret.select();
  } catch (error) {
    const doubt = error.status ? "" : " If the key appears below all the same, its secret is lost: revoke it and create it again.";
    report(`Create key: ${error.message}${doubt}`, "bad");
  }
  isCreating = false;
  refresh();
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
limitForm.elements.back.addEventListener("click", () => limitDialog.close());

document.addEventListener("click", async ({ target }) => {
  const name = target.value;
  if (target.matches("[data-revoke]")) {
    const consequence = "Every app that uses it is refused within 5 seconds. This cannot be undone.";
    if (await isConfirmed(`Revoke the key ${name}?`, consequence)) change(name, "revoke", {}, `The key ${name} is revoked.`);
  } else if (target.matches("[data-limit]")) {
    const field = limitForm.elements.rate_limit;
    limitDialog.querySelector("h2").textContent = `The limit of ${name}`;
    field.value = Number(target.dataset.limit);
    limitForm.onsubmit = () => {
      change(name, "limit", { rate_limit: field.valueAsNumber }, `The key ${name} may now send ${field.value} requests a second.`);
    };
    limitDialog.showModal();
  }
});

keepFresh(POLL_MS);
