import { api, inTime } from "./api.js";
import { element, find, tell } from "./dom.js";
import { kept } from "./drafts.js";

const KEYS = {
  arrowleft: "[data-winner=left]",
  arrowright: "[data-winner=right]",
  t: "[data-winner=tie]",
  s: "[data-skip]",
};
const ASK_AGAIN_MS = 2000;
const GONE = [403, 404, 409];

const [ballot, notice] = [find("#ballot"), find("#notice")];
const buttons = ballot.querySelectorAll("button");
let battle = null;
let votes = kept("votes", () => votes) ?? 0;

const hold = (disabled) => buttons.forEach((each) => (each.disabled = disabled));

function turn(speaker, text, role = "") {
  return element("p", { className: `turn ${role}` }, element("small", {}, speaker), text);
}

function show({ conversation: { memory, prompt, chat_history }, left_reply, right_reply }) {
  const turns = ballot.querySelector(".turns");
  turns.replaceChildren(
    ...(memory ? [turn("System", memory)] : []),
    ...(prompt ? [turn("Scene", prompt)] : []),
    ...chat_history.map(({ sender, name, message }) => turn(name ?? sender, message, sender === "user" ? "user" : "")),
  );
  turns.scrollTop = turns.scrollHeight;
  find("[data-side=left] p").textContent = left_reply ?? "(it failed to answer)";
  find("[data-side=right] p").textContent = right_reply ?? "(it failed to answer)";
  window.scrollTo(0, 0);
  ballot.focus({ preventScroll: true });
  hold(false);
}

async function next() {
  try {
    const found = await inTime(api("queue/next", {}));
    battle = found.battle;
    ballot.hidden = !battle;
    find("#coming").hidden = Boolean(battle) || !found.comparisons;
    find("#none").hidden = Boolean(found.comparisons);
    const same = battle && battle.left_reply === battle.right_reply ? " These two replies are the same." : "";
    find("#progress").textContent = `Your votes: ${votes}. Waiting: ${found.waiting}.${same}`;
    if (notice.classList.contains("bad")) tell(notice);
    if (battle) return show(battle);
  } catch (error) {
    tell(notice, error.message, "bad");
  }
  setTimeout(next, ASK_AGAIN_MS);
}

/** The answer names the models. It is not shown, as a voter would learn to tell them apart. */
async function decide({ winner }) {
  hold(true);
  try {
    await inTime(winner ? api(`battles/${battle.battle_id}/vote`, { winner }) : api(`queue/${battle.battle_id}/skip`, {}));
    if (winner) votes += 1;
    tell(notice);
  } catch (error) {
    if (!GONE.includes(error.status)) {
      tell(notice, `The vote is not confirmed; vote again. ${error.message}`, "bad");
      return hold(false);
    }
    tell(notice, "That battle no longer waited: it had its vote, went to another voter or was withdrawn.", "warning");
  }
  await next();
}

for (const button of buttons) button.addEventListener("click", () => decide(button.dataset));

document.addEventListener("keydown", (event) => {
  const selector = KEYS[event.key.toLowerCase()];
  // A key that is held down must not vote on battles that nobody has read.
  if (!selector || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  ballot.querySelector(selector).click();
});

hold(true);
next();
