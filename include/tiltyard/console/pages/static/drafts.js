// What a page holds that the server does not, kept while the reader is away from it: at the login, or on another page.
// A draft is stored, for this tab alone, only once its page is left. It is removed when that page opens again, and by
// any page once it is an hour old or another user has logged in.
const PREFIX = "tiltyard-draft ";
const LIFETIME_MS = 3600 * 1000;

const { user } = document.documentElement.dataset;
const key = PREFIX + location.pathname + location.search;
const isReturn = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
const readers = new Map();

function take() {
  let own;
  for (const name of Object.keys(sessionStorage).filter((each) => each.startsWith(PREFIX))) {
    const found = JSON.parse(sessionStorage.getItem(name));
    const isValid = found.user === user && Date.now() - found.leftAt < LIFETIME_MS;
    if (name === key || !isValid) sessionStorage.removeItem(name);
    if (name === key && isValid && (isReturn || !found.isSent)) own = found;
  }
  return own ?? { parts: {}, isSent: false };
}

const draft = take();

/** What was kept under this name, if anything. `read` gives what to keep next time, or nothing. */
export function kept(name, read) {
  readers.set(name, read);
  return draft.parts[name];
}

/** What has been sent comes again after Back, to be varied, but a new visit starts without it. */
export const markSent = () => (draft.isSent = true);
export const isSent = () => draft.isSent;

export function startAfresh() {
  readers.clear();
  location.reload();
}

addEventListener("input", () => (draft.isSent = false));
addEventListener("pagehide", () => {
  const parts = [...readers].map(([name, read]) => [name, read()]).filter(([, part]) => part);
  if (!parts.length) return;
  sessionStorage.setItem(key, JSON.stringify({ user, leftAt: Date.now(), isSent: draft.isSent, parts: Object.fromEntries(parts) }));
});
