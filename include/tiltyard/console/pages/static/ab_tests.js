import { base } from "./api.js";
import { find } from "./dom.js";
import { carryOut, isConfirmed, keepFresh, refresh, report } from "./live_page.js";

const POLL_MS = 10000;

/** Whether the run did it. */
async function act(label, button, conf) {
  button.disabled = true;
  try {
    report(`${label}: waiting for its run…`);
    await carryOut("lifecycle", conf);
    report(`${label}: done.`, "good");
    return true;
  } catch (error) {
    report(`${label}: ${error.message}`, "bad");
    return false;
  } finally {
    button.disabled = false;
  }
}

find("#start-test")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const given = new FormData(event.target);
  const [[submission_id, ...rivals], test] = [given.getAll("member"), given.get("test").trim()];
  if (!rivals.length) return report("Tick at least two models.", "bad");
  const ends = { battles: Number(given.get("battles")) || null, until: given.get("until") || null };
  if (await act("Start", event.submitter, { action: "protect", submission_id, rivals, test, ...ends })) {
    location.assign(`${base}ab-test?${new URLSearchParams({ name: test })}`);
  }
});

document.addEventListener("click", async ({ target }) => {
  const { stop: test, through: submission_id } = target.dataset;
  const consequence = "Its results stay as they are now, and the sweep may retire the models that it was holding.";
  if (test && (await isConfirmed(`Stop the A/B test ${test}?`, consequence))) {
    await act("Stop", target, { action: "unprotect", submission_id, test });
    await refresh();
  }
});

if (find("[data-live]")) keepFresh(POLL_MS);
