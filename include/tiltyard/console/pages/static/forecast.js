import { element, named } from "./dom.js";

const NAMED_NEIGHBOURS = 3;

const notice = (tone, ...children) => element("p", { className: `notice ${tone}` }, ...children);

function server({ shares_with, waiting, gpu_pool, model_size }) {
  const neighbours = Object.entries(shares_with);
  const lines = waiting ? [notice("warning", `It will wait. ${waiting}.`)] : [];
  if (neighbours.length) {
    const names = neighbours.slice(0, NAMED_NEIGHBOURS).flatMap((each) => [", ", ...named(...each)]);
    const more = neighbours.length - NAMED_NEIGHBOURS;
    lines.unshift(notice("good", "It will share a server with ", ...names.slice(1), more > 0 ? ` and ${more} more.` : "."));
  } else if (!waiting && model_size) {
    lines.push(notice("good", `It will start a new server${gpu_pool ? ` in pool ${gpu_pool}` : ""}, for which there is room now.`));
  }
  return lines;
}

function lines(forecast) {
  const { note, error, ok, problems, warnings, model_size, revision, base_repo, why_unranked, ranked_after } = forecast;
  if (note) return [element("p", { className: "muted" }, note)];
  if (error) return [notice("bad", error)];
  if (!ok) return [notice("bad", ["It would be refused:", ...problems].join("\n"))];
  const what = base_repo ? `an adapter of ${base_repo}` : `${model_size} parameters`;
  return [
    notice("good", model_size ? `This model can be served: ${what}, at ${revision.slice(0, 12)}.` : "It can be served, and needs no room."),
    ...server(forecast),
    why_unranked ? notice("warning", `It will not be ranked: ${why_unranked}.`) : notice("good", `It will be ranked after ${ranked_after} battle${ranked_after === 1 ? "" : "s"}.`),
    ...warnings.map((warning) => notice("warning", warning)),
  ];
}

/** Show an answer of POST /forecast, or in its place a `note` or an `error`. */
export function showForecast(place, forecast) {
  if (place.textContent !== forecast.note) place.replaceChildren(...lines(forecast)); // a screen reader would say it again
}
