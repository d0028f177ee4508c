import { htmlOf } from "./api.js";
import { find, tell } from "./dom.js";

const verdict = find("#verdict");
try {
  verdict.replaceChildren(...(await htmlOf(verdict.dataset.source)).childNodes);
} catch (error) {
  tell(verdict.firstElementChild, `There is no verdict yet; reload the page to ask again. ${error.message}`, "bad");
}
