// The lists of jobs and of executors.

import { badge, bytes, count, duration, html, meter, moment, plural, sum, table } from "./dom.js";

const STATES = ["running", "succeeded", "failed", "killed"];

function outcome(job) {
  if (job.progress) {
    const { stage, stages, reading } = job.progress;
    return [meter((stage - 1 + reading.fraction) / stages), ` Stage ${stage} of ${stages}, ${count(reading.rows)} rows`];
  }
  if (job.state === "failed") return html("span", { title: job.error }, job.error.split("\n")[0]);
  return job.writes?.length ? `Wrote ${plural(sum(job.writes, (write) => write.rows), "row")}` : "";
}

export function jobsView({ jobs, total }, options) {
  document.title = "Jobs · Headrace";
  const chosen = options.get("state");
  const filter = (state) =>
    html("a", { id: `only-${state}`, href: state ? `#/?state=${state}` : "#/", "aria-current": state === chosen }, state ?? "all");
  const more = new URLSearchParams({ ...Object.fromEntries(options), limit: jobs.length * 4 });
  const columns = [
    ["Name", (job) => html("a", { id: `job-${job.id}`, href: `#/jobs/${encodeURIComponent(job.id)}` }, job.name || job.id), "name"],
    ["State", (job) => badge(job.state)],
    ["Submitted", (job) => moment(job.submitted)],
    ["Time", (job) => duration(job.seconds), "number"],
    ["", outcome, "rest"],
    ["Id", (job) => html("code", { class: "muted" }, job.id)],
  ];
  return [
    html("div", { class: "title" }, html("h1", {}, "Jobs"), html("div", { class: "chips" }, [null, ...STATES].map(filter))),
    html(
      "section",
      { class: "card scroll" },
      jobs.length ? table(columns, jobs) : html("p", { class: "muted" }, "There are no such jobs."),
      total > jobs.length && html("p", {}, html("a", { href: `#/?${more}` }, `Show more of the ${total}`)),
    ),
  ];
}

export function executorsView({ executors, wanted_cores }) {
  document.title = "Executors · Headrace";
  const use = (part, whole, show) => [meter(Math.min(1, part / (whole || 1))), ` ${show(part)} of ${show(whole)}`];
  const columns = [
    ["Executor", (executor) => html("code", {}, executor.id)],
    ["Address", (executor) => executor.address],
    ["State", (executor) => badge(executor.state)],
    ["Busy cores", (executor) => use(executor.busy_cores, executor.cores, String)],
    ["Reserved memory", (executor) => use(executor.reserved_bytes, executor.pool_bytes, bytes)],
    ["Tasks ended", (executor) => executor.ended_tasks.toLocaleString("en"), "number"],
    ["Joined", (executor) => moment(executor.joined)],
  ];
  const summary = `${plural(sum(executors, (executor) => executor.cores), "core")}; jobs could use ${wanted_cores}`;
  const none = html("p", { class: "muted" }, "There are none. Start one with ", html("code", {}, "headrace executor"), ".");
  return [
    html("div", { class: "title" }, html("h1", {}, "Executors"), html("span", { class: "muted" }, summary)),
    html("section", { class: "card scroll" }, executors.length ? table(columns, executors) : none),
  ];
}
