import { reach, tell } from "./api.js";

const verdict = document.querySelector("#verdict");
try {
  // The server has escaped every text in it.
  verdict.innerHTML = await (await reach(verdict.dataset.source)).text();
} catch (error) {
  tell(verdict.firstElementChild, `There is no verdict yet; reload the page to ask again. ${error.message}`, "bad");
}
