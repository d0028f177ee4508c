import { element, tell } from "./dom.js";

const PARTS = { memory: "persona", prompt: "scene", last_message: "last message" };

/** The chat form that the submission page and the arena share. */
export class Conversation {
  history = [];

  /** `respond` takes a chat request and resolves to the reply that the conversation goes on from. */
  constructor(form, respond) {
    this.fields = form.elements;
    this.turns = form.querySelector(".turns");
    this.notice = form.querySelector("[role=alert]");
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.send(respond);
    });
    this.fields.restart.addEventListener("click", () => {
      this.history = [];
      this.turns.replaceChildren();
      tell(this.notice);
      this.fields.message.focus();
    });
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

  async send(respond) {
    const { message, send, restart } = this.fields;
    const turn = { sender: "user", message: message.value };
    const persona = Object.fromEntries(
      ["bot_name", "user_name", "memory", "prompt"].map((name) => [name, this.fields[name].value]),
    );
    const hold = (disabled) => [message, send, restart].forEach((control) => (control.disabled = disabled));
    const said = this.say("turn user", turn.message);
    message.value = "";
    tell(this.notice);
    hold(true);
    try {
      const reply = await respond({ ...persona, chat_history: [...this.history, turn] });
      this.history.push(turn, { sender: "bot", message: reply });
    } catch (error) {
      said.remove();
      message.value = `${turn.message} ${message.value}`.trimEnd(); // with anything typed since
      tell(this.notice, error.message, "bad");
    }
    hold(false);
    message.focus();
  }
}
