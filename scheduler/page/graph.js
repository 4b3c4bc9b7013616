// A query's stages, left to right in the order in which they feed each other.

import { badge, bytes, count, duration, html, meter, svg } from "./dom.js";
import { colourOf, secondsOf, skewOf, spilledBytes, titleOf } from "./stage.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [244, 156, 72, 16];

/** A stage stands just left of its first reader, and level with it if there is room. */
function layout(stages) {
  const places = new Map();
  const heights = [];
  for (const stage of stages.toReversed()) {
    const readers = stages.filter((other) => other.inputs.includes(stage.number)).map((other) => places.get(other.number));
    const depth = Math.max(-1, ...readers.map((reader) => reader.depth)) + 1;
    const row = Math.max(heights[depth] ?? 0, readers[0]?.row ?? 0);
    heights[depth] = row + 1;
    places.set(stage.number, { depth, row });
  }
  for (const place of places.values()) {
    place.x = (heights.length - 1 - place.depth) * (WIDTH + GAP_X);
    place.y = place.row * (HEIGHT + GAP_Y);
  }
  return { places, width: heights.length * (WIDTH + GAP_X) - GAP_X, height: Math.max(...heights) * (HEIGHT + GAP_Y) - GAP_Y };
}

function edge(from, to, shuffled) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const bend = x2 - GAP_X / 2;
  return [
    svg("path", { d: `M${x1} ${y1} H${x2 - GAP_X} C${bend} ${y1} ${bend} ${y2} ${x2} ${y2} m-6 -4 l6 4 l-6 4` }),
    shuffled > 0 && svg("text", { x: x1 + GAP_X / 2, y: y1 - 8 }, bytes(shuffled)),
  ];
}

function node(stage, { x, y }, now, attributes) {
  const [skew, spilled] = [skewOf(stage, now), spilledBytes(stage)];
  const fact = (name, value, isBad) => html("div", { class: isBad ? "warn" : null }, html("dt", {}, name), html("dd", {}, value));
  const style = { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px`, "--colour": colourOf(stage) };
  return html(
    "a",
    { ...attributes, class: "stage", style, title: stage.flow_stages.join("\n") || null },
    html("div", { class: "head" }, html("span", {}, `Stage ${stage.number}`), badge(stage.state)),
    html("strong", {}, titleOf(stage)),
    meter(stage.reading.fraction, colourOf(stage)),
    html(
      "dl",
      {},
      fact("time", stage.started ? duration(secondsOf(stage, now)) : "–"),
      fact("tasks", `${count(stage.done_partitions)}/${count(stage.partitions)}`),
      fact("rows in", stage.started ? count(stage.reading.rows) : "–"),
      fact("out", stage.done_partitions ? bytes(stage.totals.shuffle_bytes_written) : "–"),
      fact("spill", spilled ? bytes(spilled) : "–", spilled),
      fact("skew", skew ? `${skew.time.toFixed(1)}×` : "–", skew?.isSevere),
    ),
  );
}

/** `linkOf` gives the attributes of the link that selects a stage. */
export function graph(stages, now, linkOf) {
  const { places, width, height } = layout(stages);
  const edges = stages.map((stage) =>
    stage.inputs.map((input) => edge(places.get(input), places.get(stage.number), stages[input - 1].totals.shuffle_bytes_written)),
  );
  const nodes = stages.map((stage) => node(stage, places.get(stage.number), now, linkOf(stage)));
  const style = { width: `${width}px`, height: `${height}px` };
  return html("div", { class: "scroll tall" }, html("div", { class: "graph", style }, svg("svg", { width, height }, edges), nodes));
}
