// What every form that sends something shares: what is typed is not changed or lost, and a refusal stands at its field.
import { element } from "./dom.js";
import { isSent, kept, startAfresh } from "./drafts.js";
import { clearProblems, clearProblemsOnEdit, focusFirstProblem, showProblems } from "./problems.js";

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

const fieldsOf = (form) => [...form.querySelectorAll(":is(input, select, textarea)[name]:not([type=file])")];
const keyOf = (field) => (field.type === "checkbox" ? `${field.name} ${field.value}` : field.name);
const propertyOf = (field) => (field.type === "checkbox" ? "checked" : "value");

function isUntouched(field) {
  if (field.options) return field.value === (field.querySelector("[selected]") ?? field.options[0] ?? field).value;
  return field.checked === field.defaultChecked && (field.type === "checkbox" || field.value === field.defaultValue);
}

/** Keep what is typed or ticked as a draft. Returns whether there was one to put back. */
export function keepFields(form) {
  const edits = kept(form.id, () => {
    const edited = fieldsOf(form).filter((field) => !isUntouched(field));
    return edited.length && Object.fromEntries(edited.map((field) => [keyOf(field), field[propertyOf(field)]]));
  });
  for (const field of fieldsOf(form)) if (edits && keyOf(field) in edits) field[propertyOf(field)] = edits[keyOf(field)];
  return Boolean(edits);
}

function sayItIsRestored(form) {
  const button = element("button", { type: "button", onclick: startAfresh }, "Start afresh");
  const notice = element("p", { className: "notice row restored" }, "This is what you had typed and not yet sent.", button);
  form.prepend(notice);
  for (const type of ["submit", "reset"]) form.addEventListener(type, () => notice.remove());
}

/** A number box drops the comma of 0,5, and `maxlength` cuts a pasted text, both without a word. */
function takeInputAsItIs(form) {
  for (const field of form.querySelectorAll("[maxlength]")) field.removeAttribute("maxlength"); // the server has the limit
  for (const field of form.querySelectorAll("[type=number]")) {
    Object.assign(field, { type: "text", inputMode: "decimal" }).dataset.number = "";
  }
}

function mistakeInNumber({ value, min, max, step }) {
  if (!NUMBER.test(value.trim()) || !isFinite(value)) return `should be a number such as ${step === "any" ? 2.5 : 25}, not '${value}'`;
  if (step !== "any" && !Number.isInteger(Number(value))) return `should be a whole number, not ${value}`;
  if (min && Number(value) < min) return `should be at least ${min}, not ${value}`;
  if (max && Number(value) > max) return `should be at most ${max}, not ${value}`;
}

function mistakeIn(field) {
  if (field.validity.badInput) return "is only partly filled in";
  if (!field.value.trim()) return field.required && "is required";
  return "number" in field.dataset && mistakeInNumber(field);
}

/** Whether the fields are as their attributes ask. If not, each mistake is shown. */
export function isFilledIn(form) {
  const problems = [...form.querySelectorAll(":is(input, select, textarea)[name]")].flatMap((field) => {
    const mistake = mistakeIn(field);
    return mistake ? [{ field: field.name, message: `${field.name} ${mistake}` }] : [];
  });
  showProblems(form, { problems }, "page");
  if (problems.length) focusFirstProblem(form);
  return !problems.length;
}

/** An error for `send` to throw, of a mistake that the page itself finds. */
export const mistakeAt = (field, message) => Object.assign(new Error(message), { field });

/**
 * Call `send` with the form's elements when it is submitted, once at a time. If that throws, `onFailure` is given
 * what of the error belongs to no field, which may be nothing, and the error. A form without an id has no draft.
 */
export function onSubmit(form, send, onFailure) {
  let isSending = false;
  form.noValidate = true;
  takeInputAsItIs(form);
  clearProblemsOnEdit(form);
  if (form.id && keepFields(form) && !isSent()) sayItIsRestored(form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isSending) return;
    if (!isFilledIn(form)) return onFailure("", {});
    isSending = true;
    clearProblems(form);
    try {
      await send(form.elements);
    } catch (error) {
      onFailure(showProblems(form, error), error);
      focusFirstProblem(form);
    }
    isSending = false;
  });
}
