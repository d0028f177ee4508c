import { eventsOf, htmlOf, submissionUrl } from "./api.js";
import { Conversation } from "./conversation.js";
import { find, tell } from "./dom.js";
import { carryOut, isConfirmed, keepFresh, refresh } from "./live_page.js";

const BUSY_POLL_MS = 2000;
const CALM_POLL_MS = 5000;
const COST_POLL_MS = 60000;

const { id } = find("#header").dataset;
const model = `models/${encodeURIComponent(id)}`;
const actionsUnderWay = new Set();

async function showChanges() {
  await refresh(`${submissionUrl(id)}/live`);
  find("#chat fieldset").disabled = find("#header").dataset.answers !== "true";
}

let latestAction;
async function act(button) {
  const { action, consequence } = button.dataset;
  if (actionsUnderWay.has(action)) return;
  const question = `${button.textContent} ${find("#header").dataset.title}?`;
  if (consequence && !(await isConfirmed(question, consequence))) return;
  // A newer action, such as cancelling a redeploy, takes the notice over.
  latestAction = button;
  const report = (...message) => latestAction === button && tell(find("#outcome"), ...message);
  const label = button.textContent;
  report(`${label}: waiting for its run…`);
  actionsUnderWay.add(action);
  try {
    await carryOut(`${model}/actions/${action}`, {}, showChanges);
    report(`${label}: done.`, "good");
  } catch (error) {
    report(`${label}: ${error.message}`, "bad");
  }
  actionsUnderWay.delete(action);
}

document.addEventListener("click", (event) => {
  if (event.target.matches("[data-action]")) act(event.target);
});

const conversation = new Conversation(find("#chat"), async (request) => {
  const draft = conversation.say("turn waiting", "…");
  draft.ariaHidden = "true"; // or a screen reader would start again at every word
  let text = "";
  const grow = (piece) => {
    text += piece.text;
    if (text.trim()) conversation.show(Object.assign(draft, { className: "turn draft", textContent: text.trimStart() }));
  };
  const answer = await eventsOf(`${model}/chat`, request, grow).finally(() => draft.remove());
  conversation.say("turn", answer.model_output.trim());
  conversation.noteCuts(answer);
  find("#model-input").textContent = answer.model_input;
  return answer.model_output.trim();
});
conversation.resume(({ reply }) => conversation.say("turn", reply));
const showInput = () => (find("#model-input").hidden = !conversation.fields.show_input.checked);
conversation.fields.show_input.addEventListener("change", showInput);
showInput();

find("#least-friendly").addEventListener("toggle", async ({ target }) => {
  const replies = target.open ? await htmlOf(`${submissionUrl(id)}/least-friendly`).then((part) => part.children, (error) => [error.message]) : [];
  target.querySelector("div").replaceChildren(...replies);
});

for (const list of document.querySelectorAll("[data-follow]")) list.scrollTop = list.scrollHeight;
const pace = () => (find("#header").dataset.changing === "true" ? BUSY_POLL_MS : CALM_POLL_MS);
keepFresh(pace, () => actionsUnderWay.size || showChanges());
const showCost = () => refresh(`${submissionUrl(id)}/cost`);
showCost();
keepFresh(COST_POLL_MS, showCost);
