import { api } from "./api.js";
import { find } from "./dom.js";
import { carryOut, isConfirmed, keepFresh, refresh, report } from "./live_page.js";

const POLL_MS = 30000;

/** `work` resolves to what is then said, and its tone. */
async function act(label, work) {
  const outcome = await work().catch((error) => [`${label}: ${error.message}`, "bad"]);
  await refresh();
  report(...outcome);
}

async function train() {
  report("Training. The first one can take many minutes, and it goes on if you leave this page.");
  const { name, accepted, reasons } = await carryOut("judges/train", {});
  return accepted ? [`${name} is accepted, and in use.`, "good"] : [`${name} is not accepted. ${reasons.join(" ")}`, "warning"];
}

async function use(name) {
  await api("judges/use", { name });
  return [`${name} is in use.`, "good"];
}

find("#train")?.addEventListener("click", async ({ target }) => {
  target.disabled = true;
  await act("Train a judge", train);
  target.disabled = false;
});

document.addEventListener("click", async ({ target }) => {
  const name = target.dataset.use;
  const consequence = "It is the learned judge until a new version is accepted. Live models keep the reward that they were submitted with.";
  if (name && (await isConfirmed(`Use ${name}?`, consequence))) act(`Use ${name}`, () => use(name));
});

keepFresh(POLL_MS);
