export const base = document.documentElement.dataset.base;

export const submissionUrl = (id) => `${base}submissions/${encodeURIComponent(id)}`;

const UNREACHABLE =
  "Tiltyard cannot be reached. Check your connection and that the platform is running (on a laptop: tiltyard up), then try again.";
const BROKEN = "The connection to Tiltyard broke before its answer was whole. Check that the platform is running, then try again.";
const EXPIRED = "Your login has expired. Reload the page to log in again. What you have typed will be kept.";
const LATE = "Tiltyard did not answer in time.";

/** `status` is 0 when Tiltyard itself gave no answer. The request may then have been carried out all the same. */
const failure = (message, status = 0, problems = null) => Object.assign(new Error(message), { status, problems });

function fail(message) {
  throw failure(message);
}

/** A fetch that resolves only to a good answer. Its errors say what happened and what to do. */
async function reach(url, options) {
  // Only a page redirects, and only to the login.
  const answer = await fetch(url, { redirect: "manual", ...options }).catch(() => fail(UNREACHABLE));
  if (answer.ok) return answer;
  if (answer.status === 401 || answer.type === "opaqueredirect") throw failure(EXPIRED, 401);
  const { error, problems } = (await answer.json().catch(() => null)) ?? {};
  if (typeof error === "string") throw failure(error, answer.status, problems);
  const cause = answer.status > 500 ? "is down or restarting" : "could not answer";
  fail(`Tiltyard ${cause} (status ${answer.status}). Try again in a minute; if it lasts, ask an operator to run tiltyard doctor.`);
}

/** For an answer that may never come, and whose loss would stop the page. */
export function inTime(answer, milliseconds = 15000) {
  return Promise.race([answer, new Promise((_, reject) => setTimeout(reject, milliseconds, failure(LATE)))]);
}

/** A page, or a part of one. The server has escaped every text in it. */
export async function htmlOf(url) {
  return new DOMParser().parseFromString(await (await reach(url)).text(), "text/html").body;
}

function call(path, body, headers) {
  const post = { method: "POST", headers: { "Content-Type": "application/json", "X-Tiltyard": "1", ...headers } };
  return reach(`${base}api/${path}`, body ? { ...post, body: body instanceof Blob ? body : JSON.stringify(body) } : {});
}

/** A GET, or with a body or a file a POST. It throws the server's own explanation. */
export async function api(path, body, headers = {}) {
  return (await call(path, body, headers)).json().catch(() => fail(BROKEN));
}

/** A POST that resolves to its last event's `answer`. `onEvent` is given each event before that. */
export async function eventsOf(path, body, onEvent) {
  const answer = await call(path, body, { Accept: "text/event-stream" });
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => fail(BROKEN));
    if (done) fail(BROKEN);
    const events = (unread + value).split("\n\n");
    unread = events.pop();
    for (const event of events.map((each) => JSON.parse(each.slice("data: ".length)))) {
      if (event.error) throw failure(event.error, 503);
      if (event.answer) return event.answer;
      onEvent(event);
    }
  }
}
