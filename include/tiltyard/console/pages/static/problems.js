// A mistake stands at its field, in the words of that field's label. A problem is the API's: a `message` and a `field`.
import { element } from "./dom.js";

// Another field in a message, as the API or the command names it.
const MENTION = /`(?:--)?(\w+)`/g;

const controlNamed = (form, name) => form.querySelector(`[name="${CSS.escape(name)}"]`);

function labelOf(control) {
  const label = control.labels?.[0] ?? control.querySelector("legend");
  const words = [...(label?.childNodes ?? [])].filter((node) => !node.matches?.("input, select, textarea, small"));
  return control.ariaLabel ?? words.map((node) => node.textContent).join("").trim();
}

/** "Labels (run) must be…" for "labels.run: must be…". */
function inLabelsWords(form, control, { field, message }) {
  const parts = field.split(".");
  const inner = parts.slice(parts.indexOf(control.name) + 1).filter(isNaN).join(".");
  const opening = [`${field}:`, `${field} `, `${field},`].find((each) => message.startsWith(each));
  const subject = labelOf(control) + (inner && ` (${inner})`);
  const predicate = message.slice(field.length).replace(/^:(?= (should|must|cannot|is|has) )/, "");
  const sentence = opening ? subject + predicate : message.replace(/^[a-z]+ /, capitalized);
  const labelled = (whole, name) => (controlNamed(form, name) ? `“${labelOf(controlNamed(form, name))}”` : whole);
  return sentence.replace(MENTION, labelled).replace(/(?<![.?])$/, ".");
}

const capitalized = (word) => word[0].toUpperCase() + word.slice(1);

function remove(form, note) {
  const control = controlNamed(form, note.dataset.field);
  const others = control.getAttribute("aria-describedby")?.replace(note.id, "").trim();
  others ? control.setAttribute("aria-describedby", others) : control.removeAttribute("aria-describedby");
  control.ariaInvalid = null;
  note.remove();
}

function noteAt(form, control) {
  const id = `${form.id || form.parentElement.id}-${control.name}-problem`;
  if (document.getElementById(id)) return document.getElementById(id);
  // It is the field's description. Were it not hidden, a screen reader would also read it as part of the label.
  const note = element("small", { id, className: "problem", ariaHidden: "true" });
  note.dataset.field = note.dataset.about = control.name;
  (control.closest("label.tick") ?? control).after(note);
  control.setAttribute("aria-describedby", `${id} ${control.getAttribute("aria-describedby") ?? ""}`.trim());
  control.ariaInvalid = "true";
  return note;
}

/** `source` is who found the problems. Left out, it is everyone. */
export function clearProblems(form, source) {
  for (const note of form.querySelectorAll(".problem")) if (!source || note.dataset.source === source) remove(form, note);
}

/** Show an error's problems in place of the source's earlier ones. Returns what of it belongs to no field here. */
export function showProblems(form, error, source = "server") {
  clearProblems(form, source);
  const rest = [];
  for (const problem of error?.problems ?? (error ? [error] : [])) {
    const control = problem.field?.split(".").map((name) => controlNamed(form, name)).find(Boolean);
    if (!control) {
      rest.push(problem.message);
      continue;
    }
    const note = noteAt(form, control);
    const earlier = note.dataset.source === source ? `${note.textContent}\n` : "";
    note.textContent = earlier + inLabelsWords(form, control, problem);
    note.dataset.source = source;
    for (const [, name] of problem.message.matchAll(MENTION)) note.dataset.about += ` ${name}`;
    control.closest("details")?.setAttribute("open", "");
  }
  return rest.join("; ");
}

export function focusFirstProblem(form) {
  const control = form.querySelector("[aria-invalid]");
  (control?.querySelector("input") ?? control)?.focus();
}

/** A problem goes when a field that it is about is edited. */
export function clearProblemsOnEdit(form) {
  form.addEventListener("reset", () => clearProblems(form));
  form.addEventListener("input", ({ target }) => {
    const edited = [target.name, target.closest("fieldset")?.name];
    for (const note of form.querySelectorAll(".problem")) {
      if (note.dataset.about.split(" ").some((name) => edited.includes(name))) remove(form, note);
    }
  });
}
