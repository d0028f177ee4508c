import { api } from "./api.js";
import { find } from "./dom.js";
import { markSent } from "./drafts.js";
import { onSubmit } from "./form.js";
import { carryOut, isConfirmed, keepFresh, refresh, report, reportFailure } from "./live_page.js";
import { clearProblems } from "./problems.js";

const POLL_MS = 5000;

const form = find("#promote");
let isMoving = false;

const current = async (name) => (await api("aliases")).find((each) => each.alias === name);

/** `ask` gives the question, its consequence, and how many moves the alias had had by then. True if it moved. */
async function move(label, conf, ask) {
  if (isMoving) return report("Another move is under way. Wait for it to end.", "warning");
  isMoving = true;
  try {
    const [question, consequence, moves] = await ask();
    if (!(await isConfirmed(question, consequence))) return;
    // Or a canary that the gateway has just ended could be given every user.
    if ((await current(conf.alias))?.history.length !== moves) {
      throw new Error("the alias has moved since you were asked, so nothing was done. Look at it again.");
    }
    report(`${label}: waiting for its run…`);
    await carryOut("lifecycle", conf);
    await refresh();
    report(`${label}: done.`, "good");
    return true;
  } catch (error) {
    await refresh();
    report(`${label}: ${error.message}`, "bad");
  } finally {
    isMoving = false;
  }
}

function aboutPromotion(alias, name, id, percent) {
  const other = alias?.canary && alias.canary.submission_id !== id;
  const ending = other ? ` This ends the canary ${alias.canary.submission_id}.` : "";
  if (alias && percent < 100) {
    return [`Give ${percent}% of the users of ${name} to ${id}?`, `They get it within 5 seconds. The rest stay on ${alias.submission_id}.${ending}`];
  }
  if (!alias) return [`Create the alias ${name}?`, `Apps that ask for ${name} get ${id}, which the sweep then leaves alone.`];
  const kept = alias.submission_id === id ? "It is the alias's model already." : `${alias.submission_id} stays live, to roll back to.`;
  return [`Point ${name} at ${id}?`, `All of its users get ${id} within 5 seconds. ${kept}${ending}`];
}

async function promote(fields) {
  const [alias, id, percent] = [fields.alias.value.trim(), fields.submission_id.value, Number(fields.share.value)];
  const share = percent < 100 ? Number((percent / 100).toPrecision(12)) : null;
  const conf = { action: "promote", alias, submission_id: id, share, if_compared: fields.if_compared.checked };
  report("");
  await api("lifecycle/check", conf); // so that nobody confirms what would be refused
  const hasMoved = await move(`Promote (${alias})`, conf, async () => {
    const found = await current(alias); // the page may be some seconds behind
    return [...aboutPromotion(found, alias, id, percent), found?.history.length];
  });
  if (hasMoved) markSent();
}

if (form) onSubmit(form, promote, reportFailure("Promote"));

document.addEventListener("click", ({ target }) => {
  const { action, alias, submission, question, consequence, moves, reshare, share } = target.dataset;
  if (action) {
    const conf = { action, alias, submission_id: submission || null };
    move(`${target.textContent} (${alias})`, conf, () => [question, consequence, Number(moves)]);
  } else if (reshare) {
    const fields = form.elements;
    [fields.alias.value, fields.submission_id.value, fields.share.value] = [reshare, submission, share];
    clearProblems(form);
    fields.share.focus();
    fields.share.select();
  }
});

keepFresh(POLL_MS);
