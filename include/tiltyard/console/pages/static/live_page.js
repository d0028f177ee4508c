// What the pages that change things share: staying fresh, asking first, and following a run.
import { api, htmlOf, inTime } from "./api.js";
import { find, tell } from "./dom.js";

const RUN_POLL_MS = 1000;
const PAGE_WAIT_MS = 60000;
const RUN_IS_OUT_OF_SIGHT = [403, 404, 422];

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// A part is swapped when its version changes: the value of its data-live, or else its markup as the server sent it.
const versionOf = (part) => part.dataset.live || part.outerHTML;
const versions = new Map();
const latestShown = new Map();
const failures = new Map();
let asked = 0;

function remember(root) {
  for (const part of root.querySelectorAll("[data-live]")) versions.set(part.id, versionOf(part));
}
remember(document);

/** The same control in a part that has been swapped. */
function counterpart(control, part) {
  if (control.id) return document.getElementById(control.id);
  const isAlike = (other) => other.href === control.href && other.dataset.action === control.dataset.action;
  return [...part.querySelectorAll(`${control.tagName}:is([href], [tabindex], [data-action])`)].find(isAlike);
}

/** What the reader has opened, chosen, focused or scrolled to survives. A list that was at its end stays there. */
function swap(shown, fresh) {
  const [focused, { value }] = [document.activeElement, shown];
  const list = shown.querySelector("[data-follow]");
  const isAtEnd = list && list.scrollTop + list.clientHeight >= list.scrollHeight - 8;
  const position = isAtEnd ? 1e9 : list?.scrollTop;
  const wasOpen = new Map([...shown.querySelectorAll("details")].map((details) => [details.id, details.open]));
  const copy = document.importNode(fresh, true);
  shown.replaceWith(copy);
  for (const details of copy.querySelectorAll("details")) details.open = wasOpen.get(details.id) ?? details.open;
  if (copy.options) copy.value = value;
  if (shown.contains(focused)) counterpart(focused, copy)?.focus({ preventScroll: true });
  copy.querySelector("[data-follow]")?.scrollTo(0, position);
}

/** The warning stands for as long as the latest poll of any address has failed. */
function notePoll(url, error) {
  error ? failures.set(url, error.message) : failures.delete(url);
  const [cause] = failures.values();
  tell(find("#stale"), cause && `This page may be out of date. ${cause}`, "warning");
}

/** Bring the parts that this address serves up to date, or say that they may not be. */
export async function refresh(url = location.pathname + location.search) {
  const number = ++asked;
  try {
    const page = await inTime(htmlOf(url), PAGE_WAIT_MS);
    if (number < latestShown.get(url)) return; // a later one has overtaken it
    latestShown.set(url, number);
    const changed = [...page.querySelectorAll("[data-live]")].filter((part) => versions.get(part.id) !== versionOf(part));
    for (const fresh of changed) swap(document.getElementById(fresh.id), fresh);
    remember(page);
    notePoll(url);
  } catch (error) {
    if (!(number < latestShown.get(url))) notePoll(url, error);
  }
}

/** `milliseconds` may be a function, for a page whose pace changes. */
export async function keepFresh(milliseconds, show = refresh) {
  const update = () => document.hidden || show();
  document.addEventListener("visibilitychange", update);
  for (;;) {
    await pause(typeof milliseconds === "function" ? milliseconds() : milliseconds);
    await update();
  }
}

export function isConfirmed(question, consequence) {
  const dialog = find("#confirm");
  dialog.querySelector("h2").textContent = question;
  dialog.querySelector("p").textContent = consequence;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** Say how an action went. The focus goes there, as the button may be gone and the notice off the screen. */
export function report(message, tone) {
  tell(find("#outcome"), message, tone);
  find("#outcome").focus();
}

/** For `onSubmit`. */
export const reportFailure = (label) => (message) => report(message && `${label}: ${message}`, "bad");

/** The run's last status. An outage does not end the wait. `meanwhile` is awaited after each look at it. */
async function ended(run, meanwhile) {
  const path = `dag-runs/${run.dag_id}/${run.run_id}`;
  for (; ; await pause(RUN_POLL_MS)) {
    try {
      const status = await inTime(api(path));
      notePoll(path);
      await meanwhile?.();
      if (["success", "failed"].includes(status.state)) return status;
      const start = `its run is waiting, as the DAG ${run.dag_id} is paused. An operator can unpause it in Airflow.`;
      if (status.is_paused) return { ...status, state: "failed", failures: { start } };
    } catch (error) {
      const isFinal = RUN_IS_OUT_OF_SIGHT.includes(error.status);
      notePoll(path, isFinal ? null : error);
      if (isFinal) throw new Error(`its run, ${run.run_id}, was started, but how it ended is not known. ${error.message}`);
    }
  }
}

/** Start a run and wait for its end. It resolves to the run's report, or throws the cause of a failure. */
export async function carryOut(path, conf, meanwhile) {
  const run = await api(path, conf).catch((error) => {
    if (error.status === 0) error.message += " It may have gone ahead all the same, so look at this page first.";
    throw error;
  });
  const status = await ended(run, meanwhile);
  if (status.state === "failed") throw new Error(Object.values(status.failures)[0] ?? "its run was stopped");
  return status.report;
}
