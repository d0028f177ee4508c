import { api, base } from "./api.js";
import { find } from "./dom.js";
import { isConfirmed, keepFresh, refresh, report } from "./live_page.js";

const POLL_MS = 5000;
const BUSY_POLL_MS = 2000;
const COMPUTED_POLL_MS = 60000;

const refreshComputed = () => refresh(`${base}operations/computed`);
const runsUnderWay = () => Number(find("#runs").dataset.underWay ?? 0);

async function refreshRuns() {
  const before = find("#runs").dataset.ended;
  await refresh(`${base}operations/sweeps${location.search}`);
  // A sweep that has ended has changed the pools, and what the next one would do.
  if (before !== undefined && find("#runs").dataset.ended !== before) await Promise.all([refresh(), refreshComputed()]);
}

async function start(button) {
  const { consequence } = button.dataset;
  if (button.ariaDisabled || (consequence && !(await isConfirmed("Run the sweep now?", consequence)))) return;
  button.ariaDisabled = "true";
  try {
    await api("sweep", { dry_run: !consequence });
    report("");
    if (location.search) return location.assign(`${location.pathname}#sweeps`); // or an older report would stay
    await refreshRuns();
    find("#sweeps").focus();
  } catch (error) {
    const unknown = error.status === 0 ? " It may have started all the same; “Latest sweeps” will say." : "";
    report(`${button.textContent}: ${error.message}${unknown}`, "bad");
  } finally {
    button.ariaDisabled = null;
  }
}

for (const button of document.querySelectorAll("[data-sweep]")) button.addEventListener("click", () => start(button));

refreshComputed();
refreshRuns();
keepFresh(POLL_MS);
keepFresh(() => (runsUnderWay() ? BUSY_POLL_MS : POLL_MS), refreshRuns);
keepFresh(COMPUTED_POLL_MS, refreshComputed);
