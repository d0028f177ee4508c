import { element, tell } from "./dom.js";
import { kept } from "./drafts.js";
import { keepFields } from "./form.js";
import { clearProblems, clearProblemsOnEdit, focusFirstProblem, showProblems } from "./problems.js";

const PARTS = { memory: "persona", prompt: "scene", last_message: "last message" };

/** The chat form that the submission page and the arena share. It is kept as a draft. */
export class Conversation {
  /** Each has the user's `message`. Once it is answered, it has the `reply` that the conversation goes on from. */
  exchanges = [];

  /** `respond` takes a chat request and its exchange, on which it may note more, and resolves to the reply. */
  constructor(form, respond) {
    Object.assign(this, { form, respond, fields: form.elements });
    this.turns = form.querySelector(".turns");
    this.notice = form.querySelector("[role=alert]");
    const { message, send, restart } = this.fields;
    clearProblemsOnEdit(form);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const exchange = { message: message.value };
      message.value = "";
      this.send(exchange);
    });
    message.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (send.disabled) return;
      event.stopPropagation(); // the arena answers an Enter that could not send
      send.click();
    });
    restart.addEventListener("click", () => {
      this.exchanges = [];
      this.turns.replaceChildren();
      tell(this.notice);
      message.focus();
    });
  }

  /** Go on where the reader left the page. An unanswered message returns to the box, unless it `canGoOn`. */
  resume(showReply, canGoOn = () => false) {
    keepFields(this.form);
    for (const exchange of kept("exchanges", () => this.exchanges.length && this.exchanges) ?? []) {
      if ("reply" in exchange) {
        this.exchanges.push(exchange);
        this.say("turn user", exchange.message);
        showReply(exchange);
      } else if (canGoOn(exchange)) this.send(exchange);
      else this.putBack(exchange);
    }
  }

  show(turn) {
    this.turns.append(turn);
    this.turns.scrollTop = this.turns.scrollHeight;
    return turn;
  }

  say(className, text) {
    return this.show(element("p", { className }, text));
  }

  noteCuts({ dropped_turns, truncated = [] }) {
    const cuts = truncated.map((part) => `part of the ${PARTS[part]}`);
    if (dropped_turns) cuts.unshift(`${dropped_turns} old turn${dropped_turns > 1 ? "s" : ""}`);
    if (cuts.length) tell(this.notice, `Left out, to fit the model's window: ${cuts.join(" and ")}.`, "warning");
  }

  /** With anything typed since. */
  putBack({ message }) {
    this.fields.message.value = [message, this.fields.message.value].filter(Boolean).join(" ");
  }

  async send(exchange) {
    const { message, send, restart } = this.fields;
    const persona = Object.fromEntries(
      ["bot_name", "user_name", "memory", "prompt"].map((name) => [name, this.fields[name].value]),
    );
    const hold = (disabled) => [message, send, restart].forEach((control) => (control.disabled = disabled));
    const said = this.say("turn user", exchange.message);
    this.exchanges.push(exchange);
    const chat_history = this.exchanges.flatMap((each) => [
      { sender: "user", message: each.message },
      ...(each === exchange ? [] : [{ sender: "bot", message: each.reply }]),
    ]);
    tell(this.notice);
    clearProblems(this.form);
    hold(true);
    try {
      exchange.reply = await this.respond({ ...persona, chat_history }, exchange);
    } catch (error) {
      said.remove();
      this.exchanges.pop();
      this.putBack(exchange);
      tell(this.notice, showProblems(this.form, error), "bad");
    }
    hold(false);
    message.focus();
    focusFirstProblem(this.form);
  }
}
