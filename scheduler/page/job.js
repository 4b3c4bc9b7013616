// One job.

import { call } from "./api.js";
import { badge, bytes, count, duration, html, largest, meter, moment, percent, plural, section, table } from "./dom.js";
import { findings } from "./findings.js";
import { graph } from "./graph.js";
import { colourOf, operatorSeconds, secondsOf, shortName } from "./stage.js";
import { timeline } from "./timeline.js";

/** The hash in a function's name, and a column's place in its input, tell a reader nothing. */
const INTERNAL_NAMES = /#[0-9a-f]{10}\b|(?<=#\d+)@\d+/g;

function heading(job, refresh) {
  const kill = async () => {
    if (!confirm(`Kill ${job.name}?`)) return;
    await call(`jobs/${encodeURIComponent(job.id)}/kill`, "POST").catch((error) => alert(error.message));
    refresh();
  };
  return html(
    "div",
    { class: "title" },
    html("h1", {}, job.name),
    badge(job.state),
    html("span", { class: "muted" }, `${duration(job.seconds)} · submitted ${moment(job.submitted)} · `, html("code", {}, job.id)),
    job.state === "running" && html("button", { id: "kill", class: "danger", click: kill }, "Kill"),
  );
}

function plan(stage) {
  const total = operatorSeconds(stage) || 1;
  const text = ({ operator, flow_stages }) => {
    const [, name, rest] = operator.text.replaceAll(INTERNAL_NAMES, "").match(/^(\w*)(.*)$/s);
    const tag = (place) => html("span", { class: "tag", title: stage.flow_stages[place] }, shortName(stage.flow_stages[place]));
    const style = { "padding-left": `${Math.min(operator.depth, 24) * 12}px` };
    return html("div", { style }, html("b", {}, name), rest, flow_stages.map(tag));
  };
  const measured = (show) => (line) => (stage.started ? show(line.operator) : "");
  const columns = [
    ["Share", measured(({ seconds }) => [meter(seconds / total, colourOf(stage)), ` ${percent(seconds / total)}`])],
    ["Time", measured(({ seconds }) => duration(seconds)), "number"],
    ["Rows out", measured(({ rows }) => (rows == null ? "" : count(rows))), "number"],
    ["Spill", measured(({ spilled_bytes }) => (spilled_bytes ? bytes(spilled_bytes) : "")), "number"],
    ["Operator", text, "operator"],
  ];
  // Beneath a scan lies the list of its pieces, which is no work of the user's.
  const isPieceList = (line, place) =>
    line.operator.text.startsWith("DataSourceExec") && /^(FileScan|Range)Exec/.test(stage.operators[place - 1]?.operator.text);
  return html("div", { class: "scroll" }, table(columns, stage.operators.filter((line, place) => !isPieceList(line, place))));
}

function log({ job, log }) {
  const wrote = (write) => `Wrote ${plural(write.rows, "row")} in ${plural(write.files, "file")} (${bytes(write.bytes)}) to ${write.target}`;
  const lines = [...log, ...(job.writes ?? []).map(wrote)];
  return lines.length ? html("pre", { class: "scroll tall" }, lines.join("\n")) : html("p", { class: "muted" }, "The job has said nothing.");
}

export function jobView(data, options, refresh) {
  const { job, queries, now } = data;
  document.title = `${job.name} · Headrace`;
  const address = (choice) => `#/jobs/${encodeURIComponent(job.id)}?${new URLSearchParams(choice)}`;
  // The one that the address names, else the one that runs, else the longest.
  const choose = (items, option) =>
    items.find((item) => String(item.number) === options.get(option)) ??
    items.find((item) => item.started && !item.ended) ??
    largest(items, (item) => secondsOf(item, now));
  const linkTo = ({ query, stage }) =>
    html("a", { href: address({ query: query.number, stage: stage.number }) }, queries.length > 1 ? `Query ${query.number}, stage ${stage.number}` : `Stage ${stage.number}`);

  const found = findings(data, linkTo);
  const parts = [
    heading(job, refresh),
    job.state === "failed" && html("pre", { class: "card error" }, job.error),
    found && section("Where the time goes", null, found),
  ];
  const query = choose(queries, "query");
  if (query) {
    const stage = choose(query.stages, "stage");
    const chip = (other) =>
      html("a", { id: `query-${other.number}`, href: address({ query: other.number }), "aria-current": other === query }, `Query ${other.number} · ${duration(secondsOf(other, now))}`);
    const linkOf = (other) => ({ id: `stage-${other.number}`, href: address({ query: query.number, stage: other.number }), "aria-current": other === stage });
    parts.push(
      queries.length > 1 && html("div", { class: "chips" }, queries.map(chip)),
      section("Stages", "Choose one to see its plan", graph(query.stages, now, linkOf)),
      section("Tasks", "Coloured by stage; striped where the work went unused", timeline(query, now)),
      section(`Plan of stage ${stage.number}`, "Each operator's own time, summed over tasks", plan(stage)),
    );
  }
  return [...parts, section("Log", null, log(data))];
}
