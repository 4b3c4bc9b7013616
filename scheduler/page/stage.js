// Figures that several parts of a job's page derive from a stage.

import { largest, sum } from "./dom.js";

const COLOURS = 6;

export const colourOf = (stage) => `var(--stage-${(stage.number - 1) % COLOURS})`;

export const secondsOf = (span, now) => (span.started ? Math.max(0, (span.ended ?? now) - span.started) / 1000 : 0);

export const operatorName = (operator) => operator.text.match(/^\w+(: \w+(?=,|$))?/)?.[0] ?? operator.text;

export const operatorSeconds = (stage) => sum(stage.operators, (line) => line.operator.seconds);

export const spilledBytes = (stage) =>
  Math.max(stage.totals.spilled_bytes, sum(stage.operators, (line) => line.operator.spilled_bytes));

/** A label reads "task 1 `totals`, stage 2 `sums` (sql on line 7)", where either name may be missing. */
export function shortName(label) {
  const [, task, own, kind] = label.match(/^task \d+(?: `(.*)`)?, stage \d+(?: `(.*)`)? \((.*)\)$/s) ?? [];
  return own ?? (kind ? [task, kind].filter(Boolean).join(": ") : label);
}

/** The Flow's stages that it carries out, or else its main operators. */
export function titleOf(stage) {
  if (stage.flow_stages.length) return stage.flow_stages.map(shortName).join(" → ");
  const names = stage.operators.map((line) => operatorName(line.operator).replace(/Exec\b/, "")).reverse();
  const telling = names.filter((name) => !/^(Shuffle|Unresolved|Projection|DataSource|Fence|Coalesce|Cooperative)/.test(name));
  return [...new Set(telling.map((name) => name.split(": ").pop().toLowerCase()))].join(" → ") || "gather";
}

/** The longest task, running or done, beside the mean of the other finished ones. */
export function skewOf(stage, now) {
  let others = sum(Object.values(stage.totals.tasks), (tasks) => tasks);
  let [seconds, rows, input] = [stage.totals.task_seconds, stage.totals.rows_read, stage.input_bytes];
  const running = largest(stage.tasks.filter((task) => task.state === "running"), (task) => -task.started);
  let worst = stage.slowest;
  if (running && secondsOf(running, now) > worst.seconds) {
    worst = { executor: running.executor, seconds: secondsOf(running, now), rows: running.reading.rows, input_bytes: 0 };
  } else {
    [others, seconds, rows, input] = [others - 1, seconds - worst.seconds, rows - worst.rows, input - worst.input_bytes];
  }
  if (others < 1) return null;
  const times = (own, total, least) => own / Math.max(total / others, least);
  const data = Math.max(times(worst.rows, rows, 1), times(worst.input_bytes, input, 1));
  const time = times(worst.seconds, seconds, 0.001);
  return { executor: worst.executor, seconds: worst.seconds, time, data, isSevere: time >= 3 && worst.seconds >= 1 };
}
