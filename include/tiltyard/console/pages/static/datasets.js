import { api } from "./api.js";
import { find } from "./dom.js";
import { mistakeAt, onSubmit } from "./form.js";
import { isConfirmed, keepFresh, refresh, report, reportFailure } from "./live_page.js";

const POLL_MS = 30000;

function addsWith(form, send) {
  async function add(fields) {
    const added = await send({ name: fields.name.value.trim(), replace: fields.replace.checked }, fields);
    form.reset();
    await refresh();
    report(`Added ${added.name}. Conversations: ${added.conversations}. Expectations: ${added.expectations}.`, "good");
  }
  if (form.elements.length) onSubmit(form, add, reportFailure("Add a data set"));
}

addsWith(find("#upload"), (named, fields) => {
  const [[file], most] = [fields.file.files, Number(find("#upload").dataset.mostBytes)];
  if (file.size > most) throw mistakeAt("file", `file is larger than ${most / 1e6} MB`);
  return api(`datasets/import?${new URLSearchParams(named)}`, file, { "Content-Type": "application/octet-stream" });
});

addsWith(find("#sample"), (named, { alias, days, sample }) =>
  api("datasets/sample", { ...named, alias: alias.value, days: Number(days.value), sample: Number(sample.value) }),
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
