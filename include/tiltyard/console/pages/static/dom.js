import { submissionUrl } from "./api.js";

export const find = (selector) => document.querySelector(selector);

/** A child that is a string becomes text, never markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A link to a submission, with its id beside its name. */
export function named(id, name = id) {
  const link = element("a", { href: submissionUrl(id) }, name);
  return name === id ? [link] : [link, " ", element("span", { className: "id" }, id)];
}

/** Show a message in a notice, or hide the notice when there is none. */
export function tell(notice, message = "", tone = "") {
  Object.assign(notice, { textContent: message, hidden: !message, className: `notice ${tone}` });
}
