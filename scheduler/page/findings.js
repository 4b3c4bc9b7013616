// Says in words where a job's time goes, and what is amiss.

import { bytes, duration, html, largest, percent, plural } from "./dom.js";
import { operatorName, operatorSeconds, secondsOf, shortName, skewOf, spilledBytes, titleOf } from "./stage.js";

/** Less time than this, or less than a fifth of the job's, is not worth a remark. */
const LEAST_SECONDS = 1;
const MOST_FINDINGS = 6;

/** How long at least one of the spans was under way. */
function covered(spans, now) {
  let [total, reached] = [0, 0];
  for (const span of spans.filter((span) => span.started).sort((a, b) => a.started - b.started)) {
    const end = span.ended ?? now;
    total += Math.max(0, end - Math.max(span.started, reached));
    reached = Math.max(reached, end);
  }
  return total / 1000;
}

function bottleneck(stage, { job, now }) {
  const seconds = secondsOf(stage, now);
  const text = [` (${titleOf(stage)}) takes ${duration(seconds)}, ${percent(Math.min(1, seconds / job.seconds))} of the job.`];
  const top = largest(stage.operators, (line) => line.operator.seconds);
  if (top?.operator.seconds) {
    const own = top.flow_stages.map((place) => shortName(stage.flow_stages[place])).join(", ");
    const share = percent(top.operator.seconds / operatorSeconds(stage));
    text.push(` ${share} of its work is in `, html("code", {}, operatorName(top.operator)), own && ` for ${own}`, ".");
  }
  return text;
}

function* troubles(stage, { job, now, cores }, matters) {
  const seconds = secondsOf(stage, now);
  const skew = skewOf(stage, now);
  if (skew?.isSevere && matters(skew.seconds)) {
    const slow = ` has a task that takes ${duration(skew.seconds)}, ${skew.time.toFixed(0)}× the others`;
    yield skew.data >= 2
      ? ["Skew", `${slow}, and reads ${skew.data.toFixed(0)}× their data. Look for a key or a file that holds most of the rows.`]
      : ["Straggler", `${slow}, with no more data. Look at ${skew.executor}, or for rows that are costly.`];
  }
  if (spilledBytes(stage)) yield ["Spill", ` spills ${bytes(spilledBytes(stage))} to disk. More --memory would avoid that.`];
  if (stage.repeated_tasks) yield ["Repeats", ` ran ${plural(stage.repeated_tasks, "task")} more than it needed. The log says why.`];
  const queued = stage.ready ? ((stage.started ?? (job.state === "running" ? now : stage.ready)) - stage.ready) / 1000 : 0;
  if (matters(queued)) yield ["Queue", ` waits ${duration(queued)} for a free core.`];
  if (matters(seconds) && stage.partitions * 2 <= cores) {
    yield ["Narrow", ` has ${plural(stage.partitions, "partition")}, and the cluster has ${cores} cores.`];
  }
  const waiting = stage.totals.task_seconds - operatorSeconds(stage);
  if (stage.state === "done" && stage.operators.length && matters(seconds) && waiting > stage.totals.task_seconds / 2) {
    const share = percent(waiting / stage.totals.task_seconds);
    yield ["Waiting", ` has tasks that wait ${share} of their time: for a store, other executors, or a core shared with another job.`];
  }
}

/** `linkTo` makes the link that selects a stage of a query. */
export function findings(data, linkTo) {
  const { job, queries, now } = data;
  const matters = (seconds) => seconds >= Math.max(LEAST_SECONDS, job.seconds / 5);
  const stages = queries.flatMap((query) => query.stages.map((stage) => ({ query, stage })));
  const item = (kind, ...text) => html("li", {}, html("span", { class: kind === "Longest" ? "tag" : "tag warn" }, kind), html("span", {}, text));
  const items = [];
  const longest = largest(stages, ({ stage }) => secondsOf(stage, now));
  if (longest?.stage.started) items.push(item("Longest", linkTo(longest), bottleneck(longest.stage, data)));
  const outside = job.seconds - covered(queries, now);
  if (matters(outside) && (queries[0]?.number ?? 1) === 1) {
    items.push(item("No tasks", `${duration(outside)} passes with no query running: waiting for a first executor, listing files, planning or committing.`));
  }
  for (const place of stages.sort((a, b) => secondsOf(b.stage, now) - secondsOf(a.stage, now))) {
    for (const [kind, text] of troubles(place.stage, data, matters)) items.push(item(kind, linkTo(place), text));
  }
  return items.length ? html("ul", { class: "findings" }, items.slice(0, MOST_FINDINGS)) : null;
}
