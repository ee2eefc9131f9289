// A chart of lines over time.

import { h, svg } from "./dom.js";
import { brief } from "./words.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [640, 130, 44, 8, 20];

/**
 * The next round number whose half is whole too.
 * @param {number} highest
 */
function ceiling(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return ([2, 4, 6, 8, 10].find((step) => step * power >= highest) ?? 10) * power;
}

/**
 * @param {number[]} times in milliseconds, rising
 * @param {{ name: string, tone: string, values: number[] }[]} lines
 */
export function chart(times, lines) {
  if (times.length < 2) return [h("p", { class: "faint" }, "The chart starts in a few seconds.")];
  const [first, last] = [times[0], times[times.length - 1]];
  const top = ceiling(Math.max(...lines.flatMap((line) => line.values)));
  const x = (/** @type {number} */ time) => LEFT + ((WIDTH - LEFT) * (time - first)) / (last - first);
  const y = (/** @type {number} */ value) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - value / top);
  const clock = (/** @type {number} */ time) => `${new Date(time).toISOString().slice(11, 19)}Z`;
  const legends = lines.map(({ name, values }) => `${name}: ${brief(values[values.length - 1])}`);
  const picture = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": legends.join(", ") },
    [0, top / 2, top].flatMap((level) => [
      svg("line", { x1: LEFT, x2: WIDTH, y1: y(level), y2: y(level) }),
      svg("text", { x: LEFT - 6, y: y(level) + 4, "text-anchor": "end" }, brief(level)),
    ]),
    svg("text", { x: LEFT, y: HEIGHT - 4 }, clock(first)),
    svg("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, clock(last)),
    lines.map(({ tone, values }) =>
      svg("polyline", { class: tone, points: values.map((value, at) => `${x(times[at])},${y(value)}`).join(" ") }),
    ),
  );
  return [
    picture,
    h(
      "div",
      {},
      lines.map(({ tone }, at) => h("span", { class: `legend ${tone}` }, legends[at])),
    ),
  ];
}
