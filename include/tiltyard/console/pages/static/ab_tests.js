import { base } from "./api.js";
import { find } from "./dom.js";
import { markSent } from "./drafts.js";
import { mistakeAt, onSubmit } from "./form.js";
import { carryOut, isConfirmed, keepFresh, refresh, report, reportFailure } from "./live_page.js";

const POLL_MS = 10000;

const form = find("#start-test");

async function start(fields) {
  const [[submission_id, ...rivals], test] = [new FormData(form).getAll("member"), fields.test.value.trim()];
  if (!rivals.length) throw mistakeAt("rivals", "Tick at least two models");
  const ends = { battles: fields.battles.value.trim() ? Number(fields.battles.value) : null, until: fields.until.value || null };
  report("Start: waiting for its run…");
  await carryOut("lifecycle", { action: "protect", submission_id, rivals, test, ...ends });
  markSent();
  location.assign(`${base}ab-test?${new URLSearchParams({ name: test })}`);
}

if (form) onSubmit(form, start, reportFailure("Start"));

document.addEventListener("click", async ({ target }) => {
  const { stop: test, through: submission_id } = target.dataset;
  const consequence = "Its results stay as they are now, and the sweep may retire the models that it was holding.";
  if (!test || !(await isConfirmed(`Stop the A/B test ${test}?`, consequence))) return;
  target.disabled = true;
  report("Stop: waiting for its run…");
  await carryOut("lifecycle", { action: "unprotect", submission_id, test }).then(
    () => report("Stop: done.", "good"),
    (error) => report(`Stop: ${error.message}`, "bad"),
  );
  target.disabled = false;
  await refresh();
});

keepFresh(POLL_MS);
