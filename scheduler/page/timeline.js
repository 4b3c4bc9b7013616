// A query's tasks over time, in a band for each executor.

import { count, duration, html } from "./dom.js";
import { colourOf, secondsOf } from "./stage.js";

const LANE_HEIGHT = 18;
const MOST_EXECUTORS = 64;

/** Gives each task the first lane that is free when it starts, and returns the number of lanes. */
function stack(bars, now) {
  const ends = [];
  for (const bar of bars.sort((a, b) => a.task.started - b.task.started)) {
    const free = ends.findIndex((end) => end <= bar.task.started);
    bar.lane = free < 0 ? ends.length : free;
    ends[bar.lane] = bar.task.ended ?? now;
  }
  return ends.length;
}

function ticks(seconds) {
  const power = 10 ** Math.floor(Math.log10(seconds / 4));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((step) => seconds / step <= 8);
  return Array.from({ length: Math.ceil((0.96 * seconds) / step) }, (_, place) => place * step);
}

export function timeline(query, now) {
  const seconds = Math.max(secondsOf(query, now), 0.008);
  const across = (part) => `${(100 * part) / seconds}%`;
  const bars = query.stages.flatMap((stage) => stage.tasks.map((task) => ({ stage, task })));
  if (!bars.length) return html("p", { class: "muted" }, "No task has started.");

  const draw = ({ stage, task, lane }) => {
    const title = [
      `Stage ${stage.number}, partition ${task.first_partition}${task.partitions > 1 ? ` and ${task.partitions - 1} more` : ""}`,
      `${task.state}${task.is_copy ? " (a copy of a slow task)" : ""}`,
      `${duration(secondsOf(task, now))}, ${count(task.reading.rows)} rows`,
    ];
    const style = {
      left: across((task.started - query.started) / 1000),
      width: across(secondsOf(task, now)),
      top: `${lane * LANE_HEIGHT}px`,
      "--colour": colourOf(stage),
    };
    return html("span", { class: `task ${task.state}`, style, title: title.join("\n") });
  };
  const band = ([executor, own]) => {
    const style = { height: `${stack(own, now) * LANE_HEIGHT}px` };
    return [html("code", {}, executor), html("div", { class: "band", style }, own.map(draw))];
  };
  // Those with the longest tasks, if not all fit.
  bars.sort((a, b) => secondsOf(b.task, now) - secondsOf(a.task, now));
  const executors = [...Map.groupBy(bars, (bar) => bar.task.executor)];
  const bands = executors.slice(0, MOST_EXECUTORS).sort(([a], [b]) => a.localeCompare(b));
  const axis = ticks(seconds).map((tick) => html("span", { style: { left: across(tick) } }, tick ? duration(tick) : "0"));
  const isPartial = executors.length > bands.length || query.stages.some(hasDroppedTasks);
  return [
    html("div", { class: "scroll tall" }, html("div", { class: "timeline" }, bands.map(band), html("span"), html("div", { class: "axis" }, axis))),
    isPartial && html("p", { class: "muted" }, "Only the longest tasks are shown."),
  ];
}

const hasDroppedTasks = (stage) => stage.tasks.length < Object.values(stage.totals.tasks).reduce((a, b) => a + b, 0);
