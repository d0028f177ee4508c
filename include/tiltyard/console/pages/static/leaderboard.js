import { element, find } from "./dom.js";

const STORED = "tiltyard-ticked";
const HINTS = ["Tick two rows, on any pages.", "Tick one more, on any page.", ""];

const filters = find("#filters");
for (const select of filters.querySelectorAll("select")) select.addEventListener("change", () => filters.submit());

const boxes = document.querySelectorAll(".board [type=checkbox]");
// The ticks are kept for this tab, so that they survive paging, sorting and searching.
const ticked = () => JSON.parse(sessionStorage.getItem(STORED) ?? "[]");

function tick(id, isTicked) {
  const others = ticked().filter((each) => each !== id);
  sessionStorage.setItem(STORED, JSON.stringify(isTicked ? [...others, id] : others));
  show();
}

function chip(id) {
  const button = element("button", { type: "button", className: "id", textContent: `${id} ×`, ariaLabel: `Untick ${id}` });
  button.addEventListener("click", () => tick(id, false));
  return [button, element("input", { type: "hidden", name: "id", value: id })];
}

function show() {
  const ids = ticked();
  for (const box of boxes) box.checked = ids.includes(box.value);
  find("#ticked").replaceChildren(...ids.flatMap(chip));
  find("#compare").disabled = ids.length !== 2;
  find("#tick-hint").textContent = HINTS[ids.length] ?? `Untick ${ids.length - 2} to compare.`;
}

for (const box of boxes) box.addEventListener("change", () => tick(box.value, box.checked));
show();
