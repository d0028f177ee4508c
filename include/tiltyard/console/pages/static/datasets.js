import { api } from "./api.js";
import { find } from "./dom.js";
import { isConfirmed, keepFresh, refresh, report } from "./live_page.js";

const POLL_MS = 30000;

function addsWith(form, send) {
  let isSending = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    try {
      const added = await send(form.elements.name.value.trim(), form.elements);
      form.reset();
      await refresh();
      report(`Added ${added.name}. Conversations: ${added.conversations}. Expectations: ${added.expectations}.`, "good");
    } catch (error) {
      report(`Nothing was added: ${error.message}`, "bad");
    }
    isSending = false;
  });
}

addsWith(find("#upload"), (name, fields) => {
  const [[file], most] = [fields.file.files, Number(find("#upload").dataset.mostBytes)];
  if (file.size > most) throw new Error(`${file.name} is larger than ${most / 1e6} MB`);
  return api(`datasets/import?name=${encodeURIComponent(name)}`, file, { "Content-Type": "application/octet-stream" });
});

addsWith(find("#sample"), (name, { alias, days, sample }) =>
  api("datasets/sample", { name, alias: alias.value, days: days.valueAsNumber, sample: sample.valueAsNumber }),
);

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-remove]")) return;
  const name = target.value;
  if (!(await isConfirmed(`Remove the data set ${name}?`, "A model that passed on it must then be compared again."))) return;
  const outcome = await api(`datasets/${name}/remove`, {}).then(
    () => [`The data set ${name} is removed.`, "good"],
    (error) => [`${name}: ${error.message}`, "bad"],
  );
  await refresh();
  report(...outcome);
});

keepFresh(POLL_MS);
