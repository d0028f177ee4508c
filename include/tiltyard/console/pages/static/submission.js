import { api, pausedInWords, reach, streamed, submissionUrl, tell } from "./api.js";
import { Conversation } from "./conversation.js";

const BUSY_POLL_MS = 2000;
const IDLE_POLL_MS = 15000;

const find = (selector) => document.querySelector(selector);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const { id } = find("#header").dataset;
const model = `models/${encodeURIComponent(id)}`;
const refreshes = { asked: 0, shown: 0 };
const actionsUnderWay = new Set();

async function fragment(name) {
  const answer = await reach(`${submissionUrl(id)}/${name}`);
  // The server has escaped every text in it.
  return new DOMParser().parseFromString(await answer.text(), "text/html").body.children;
}

/** The same control in a panel that has been swapped. */
function counterpart(control, panel) {
  const isAlike = (other) => other.href === control.href && other.dataset.action === control.dataset.action;
  return [...panel.querySelectorAll(`${control.tagName}:is([href], [tabindex], [data-action])`)].find(isAlike);
}

/** Swap only the panels that changed, so that selections and focus elsewhere survive. */
async function refresh() {
  const number = ++refreshes.asked;
  const panels = [...(await fragment("live"))];
  if (number < refreshes.shown) return; // a later one has overtaken it
  refreshes.shown = number;
  for (const fresh of panels) {
    const shown = document.getElementById(fresh.id);
    if (shown.isEqualNode(fresh)) continue;
    const list = shown.querySelector("[data-follow]");
    const isAtEnd = list && list.scrollTop + list.clientHeight >= list.scrollHeight - 8;
    const position = isAtEnd ? 1e9 : list?.scrollTop;
    const focused = shown.contains(document.activeElement) && document.activeElement;
    shown.replaceWith(fresh);
    if (focused) counterpart(focused, fresh)?.focus({ preventScroll: true });
    fresh.querySelector("[data-follow]")?.scrollTo(0, position);
  }
  find("#chat fieldset").disabled = find("#header").dataset.live !== "true";
}

async function poll() {
  for (;;) {
    await pause(find("#header").dataset.changing === "true" ? BUSY_POLL_MS : IDLE_POLL_MS);
    if (!actionsUnderWay.size) await catchUp();
  }
}

async function catchUp() {
  if (document.hidden) return;
  await refresh().then(
    () => tell(find("#stale")),
    (error) => tell(find("#stale"), `This page may be out of date. ${error.message}`, "warning"),
  );
}

function isConfirmed(button) {
  const dialog = find("#confirm");
  dialog.querySelector("h2").textContent = `${button.textContent} ${find("#header").dataset.title}?`;
  dialog.querySelector("p").textContent = button.dataset.consequence;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

let latestAction;
async function act(button) {
  const { action } = button.dataset;
  if (actionsUnderWay.has(action)) return;
  if (button.dataset.consequence && !(await isConfirmed(button))) return;
  // A newer action, such as cancelling a redeploy, takes the notice over.
  latestAction = button;
  const report = (...message) => latestAction === button && tell(find("#outcome"), ...message);
  const label = button.textContent;
  report(`${label}: waiting for its run…`);
  actionsUnderWay.add(action);
  try {
    const run = await api(`${model}/actions/${action}`, {});
    let status;
    do {
      await pause(BUSY_POLL_MS / 2);
      status = await api(`dag-runs/${run.dag_id}/${run.run_id}`);
      if (status.is_paused) throw new Error(pausedInWords(run));
      await refresh();
    } while (!["success", "failed"].includes(status.state));
    if (status.state === "failed") throw new Error(Object.values(status.failures)[0] ?? "its run was stopped");
    report(`${label}: done.`, "good");
  } catch (error) {
    const unknown = error.status === 0 ? " It may have gone ahead all the same; the status above will say." : "";
    report(`${label}: ${error.message}${unknown}`, "bad");
  }
  actionsUnderWay.delete(action);
}

document.addEventListener("click", (event) => {
  if (event.target.matches("[data-action]")) act(event.target);
});

const conversation = new Conversation(find("#chat"), async (request) => {
  const answer = await conversation.watch((onText) => streamed(`${model}/chat`, request, onText));
  conversation.say("turn", answer.model_output.trim());
  conversation.noteCuts(answer);
  find("#model-input").textContent = answer.model_input;
  return answer.model_output.trim();
});
conversation.fields.show_input.addEventListener("change", ({ target }) => (find("#model-input").hidden = !target.checked));

find("#least-friendly").addEventListener("toggle", async ({ target }) => {
  const replies = target.open ? await fragment("least-friendly").catch((error) => [error.message]) : [];
  target.querySelector("div").replaceChildren(...replies);
});

for (const list of document.querySelectorAll("[data-follow]")) list.scrollTop = list.scrollHeight;
document.addEventListener("visibilitychange", catchUp);
poll();
