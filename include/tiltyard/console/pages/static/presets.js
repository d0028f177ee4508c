// The submit form's presets. One fills in the templates, and those that the user wrote stay in the list, as "custom".
import { element, tell } from "./dom.js";
import { kept } from "./drafts.js";

const ESCAPES = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t" }; // typed_text.py has the same
const UNESCAPES = Object.fromEntries(Object.entries(ESCAPES).map((pair) => pair.toReversed()));

export const unescaped = (text) => text.replace(/\\[\\nrt]/g, (escape) => UNESCAPES[escape]);

export function followPresets(group) {
  const [select, note] = [group.querySelector("[data-presets]"), group.querySelector(".notice")];
  const templates = [...group.querySelectorAll("[data-kind=template]")];
  const customs = () => [...select.querySelectorAll("[data-custom]")];
  let previous;

  function addCustom() {
    const option = element("option", {}, `custom ${customs().length + 1}`);
    option.dataset.custom = "";
    customs().at(-1).after(option);
    return option;
  }

  /** Editing a preset never replaces templates that were written before it was chosen. */
  function keepAsCustom() {
    if (!customs().includes(select.selectedOptions[0])) {
      (customs().find((option) => !option.dataset.templates) ?? addCustom()).selected = true;
    }
    previous = select.selectedOptions[0];
    previous.dataset.templates = JSON.stringify(templates.map((field) => field.value));
    tell(note);
  }

  function fillIn() {
    const chosen = select.selectedOptions[0];
    JSON.parse(chosen.dataset.templates ?? "[]").forEach((text, place) => (templates[place].value = text));
    const isPutAside = customs().includes(previous) && previous.dataset.templates && !customs().includes(chosen);
    tell(note, isPutAside ? `Your own templates are kept. Choose “${previous.text}” to have them back.` : "");
    previous = chosen;
  }

  if (customs().includes(select.selectedOptions[0])) keepAsCustom(); // those of a resubmission
  const state = () => JSON.stringify([select.value, customs().map((option) => option.dataset.templates ?? "")]);
  const untouched = state();
  const [chosen, written] = JSON.parse(kept(`presets ${group.dataset.formatter}`, () => state() !== untouched && state()) ?? untouched);
  written.forEach((texts, place) => texts && ((customs()[place] ?? addCustom()).dataset.templates = texts));
  select.value = chosen;
  previous = select.selectedOptions[0];

  select.addEventListener("input", fillIn);
  for (const field of templates) field.addEventListener("input", keepAsCustom);
}
