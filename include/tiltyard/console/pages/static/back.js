// For every page: after Back it shows what the server says now, and what its drafts kept.
import "./drafts.js";

// Or the browser would put its own memory of a filter above rows that were not chosen by it.
for (const form of document.forms) form.autocomplete = "off";

addEventListener("pageshow", (event) => event.persisted && location.reload());
