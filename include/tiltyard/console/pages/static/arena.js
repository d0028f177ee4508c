import { api, eventsOf, inTime } from "./api.js";
import { Conversation } from "./conversation.js";
import { find, named, tell } from "./dom.js";

// An arrow only moves the focus to a button, so no typed text can vote.
const ARROWS = { ArrowLeft: "left", ArrowRight: "right", ArrowDown: "tie" };
const OUTCOMES = {
  left: "You chose A.",
  right: "You chose B.",
  tie: "A tie. The chat goes on from A's reply.",
};

const copyOf = (template) => find(template).content.firstElementChild.cloneNode(true);

const conversation = new Conversation(find("#chat"), async (request, exchange) => {
  for (;;) {
    message.disabled = false; // the next message can be typed meanwhile
    message.focus();
    const battle = (exchange.battle ??= await fought(request));
    const view = conversation.show(withReplies(copyOf("#battle"), battle));
    conversation.noteCuts(battle);
    const vote = await decision(battle, view);
    tell(conversation.notice);
    if (vote) {
      reveal(view, (exchange.vote = vote));
      return vote.winner === "right" ? battle.right_reply : battle.left_reply;
    }
    view.remove();
    exchange.battle = null;
  }
});
const { message, restart, send } = conversation.fields;
conversation.resume(
  ({ battle, vote }) => reveal(conversation.show(withReplies(copyOf("#battle"), battle)), vote),
  ({ battle }) => battle,
);

function withReplies(view, battle) {
  for (const side of view.querySelectorAll("[data-side]")) {
    side.querySelector("p").textContent += battle[`${side.dataset.side}_reply`];
  }
  return view;
}

/** Show both replies as they are written. Resolves to the battle. */
function fought(request) {
  const draft = conversation.show(copyOf("#draft"));
  const grow = (pieces) => conversation.show(withReplies(draft, pieces));
  return eventsOf("battles", request, grow).finally(() => draft.remove());
}

/** Resolves to the stored vote, or to null for a skip. A new chat rejects it. */
function decision(battle, view) {
  const buttons = view.querySelectorAll("button");
  const decided = new AbortController();
  restart.disabled = false;
  return new Promise((resolve, reject) => {
    restart.addEventListener("click", () => reject(new Error()), { signal: decided.signal });
    view.querySelector("[data-skip]").addEventListener("click", () => resolve(null));
    for (const button of view.querySelectorAll("[data-winner]")) {
      button.addEventListener("click", async () => {
        buttons.forEach((each) => (each.disabled = true));
        try {
          resolve(await cast(battle, button.dataset.winner));
        } catch (error) {
          if (decided.signal.aborted) return;
          tell(conversation.notice, `The vote is not confirmed; vote again, or skip. ${error.message}`, "bad");
          buttons.forEach((each) => (each.disabled = false));
          message.focus();
        }
      });
    }
  }).finally(() => {
    decided.abort();
    restart.disabled = true;
  });
}

/** The vote may be stored although its answer was lost, so a failure is checked with the server. */
async function cast(battle, winner) {
  const path = `battles/${battle.battle_id}/vote`;
  const vote = await inTime(api(path, { winner })).catch((error) =>
    inTime(api(path)).catch(() => Promise.reject(error)),
  );
  return { ...vote, isEarlier: vote.winner !== winner };
}

function reveal(view, vote) {
  for (const side of view.querySelectorAll("[data-side]")) {
    side.querySelector("h3").append(": ", ...named(vote[side.dataset.side], vote[`${side.dataset.side}_name`]));
    side.classList.toggle("chosen", side.dataset.side === vote.winner);
    side.querySelector("button").remove();
  }
  const earlier = vote.isEarlier ? "Your first vote had arrived, and it stands. " : "";
  view.querySelector(".outcome").textContent = earlier + OUTCOMES[vote.winner];
  view.classList.toggle("tied", vote.winner === "tie");
  view.ariaLabel = "Two replies and your vote";
}

document.addEventListener("keydown", (event) => {
  const open = find(".battle:has([data-winner])");
  if (!open || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const isInBox = event.target === message;
  if (!isInBox && event.target.matches("input, textarea")) return;
  if (event.key in ARROWS && (isInBox ? !message.value : open.contains(event.target))) {
    event.preventDefault();
    open.querySelector(`[data-winner="${ARROWS[event.key]}"]`).focus();
  } else if (isInBox && event.key === "Enter" && !event.shiftKey && send.disabled) {
    tell(conversation.notice, "Vote or skip first. Your message stays in the box.", "warning");
  } else if (event.key.length === 1 && event.key !== " ") {
    message.focus(); // or the next space would press the button that has the focus
  }
});

// The sandbox of Airflow's frame ignores the autofocus attribute.
message.focus();
