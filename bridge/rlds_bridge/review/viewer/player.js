"use strict";
const $ = (id) => document.getElementById(id);
const stored = (kind) => [...document.querySelectorAll(`script.${kind}`)];
let episode, painters, step = 0, playing = null;

function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

function shape(parent, tag, attributes) {
  const child = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  return child;
}

function camera([name, frames]) {
  const figure = add($("cameras"), "figure"), image = add(figure, "img");
  add(figure, "figcaption", name);
  return () => {
    image.alt = frames[step] ? name : "This image does not decode.";
    image.src = `data:image/jpeg;base64,${frames[step]}`;
  };
}

function plot([name, lines]) {
  const figure = add($("plots"), "figure"), last = Math.max(episode.steps - 1, 1);
  const chart = shape(figure, "svg", { viewBox: `0 -0.05 ${last} 1.1`, preserveAspectRatio: "none" });
  const known = lines.flat().filter((value) => value !== null);
  const low = known.reduce((a, b) => Math.min(a, b), Infinity), high = known.reduce((a, b) => Math.max(a, b), -Infinity);
  const pen = { fill: "none", "vector-effect": "non-scaling-stroke" };
  const caption = add(figure, "figcaption", `${name}: `);
  const readouts = lines.map((line, at) => {
    const colour = `hsl(${(at * 137 + 215) % 360} 65% 48%)`;
    const points = line.flatMap((value, t) => (value === null ? [] : [t, (high - value) / (high - low || 1)]));
    shape(chart, "polyline", { ...pen, stroke: colour, points: points.join(" ") });
    const readout = add(caption, "span");
    readout.style.color = colour;
    return readout;
  });
  const cursor = shape(chart, "line", { ...pen, stroke: "currentColor", y1: -1, y2: 2 });
  chart.onclick = (event) => seek(Math.round(((event.clientX - chart.getBoundingClientRect().left) / chart.clientWidth) * last));
  return () => {
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, step);
    readouts.forEach((readout, at) => (readout.textContent = `${lines[at][step]?.toPrecision(3) ?? "NaN"} `));
  };
}

function show(wanted) {
  step = Math.max(0, Math.min(wanted, episode.steps - 1));
  $("scrubber").value = step;
  $("position").textContent = `step ${step} of ${episode.steps}`;
  $("task").textContent = episode.error || episode.tasks[step] || "(no instruction)";
  for (const paint of painters) paint();
}

function seek(wanted) {
  clearInterval(playing);
  playing = null;
  $("play").textContent = "Play";
  show(wanted);
}

function toggle() {
  if (playing) return seek(step);
  const first = step + 1 < episode.steps ? step : 0, begun = performance.now();
  $("play").textContent = "Pause";
  // By the clock, so that a slow machine skips frames instead of slowing down.
  playing = setInterval(() => {
    const due = first + Math.floor(((performance.now() - begun) / 1000) * episode.rate);
    if (due + 1 >= episode.steps) seek(due);
    else if (due !== step) show(due);
  }, 10);
}

function open_(at) {
  episode = { steps: 0, tasks: [], cameras: {}, plots: {}, metadata: {}, ...JSON.parse(stored("episode")[at].textContent) };
  buttons.forEach((button, other) => button.toggleAttribute("aria-current", other === at));
  for (const id of ["cameras", "plots"]) $(id).replaceChildren();
  painters = episode.steps ? [...Object.entries(episode.cameras).map(camera), ...Object.entries(episode.plots).map(plot)] : [];
  $("metadata").textContent = Object.entries(episode.metadata).map((pair) => pair.join(": ")).join("\n");
  $("scrubber").max = Math.max(episode.steps - 1, 0);
  seek(0);
}

document.title = $("title").textContent = JSON.parse(stored("title")[0].textContent);
const buttons = stored("heading").map((script, at) => {
  const heading = JSON.parse(script.textContent), button = add($("episodes"), "button", heading.label);
  add(button, "small", heading.error ? "damaged" : `${heading.steps} steps. ${heading.task}`);
  button.onclick = () => open_(at);
  return button;
});
$("play").onclick = toggle;
$("scrubber").oninput = (event) => seek(Number(event.target.value));
document.onkeydown = (event) => {
  const act = { " ": toggle, ArrowLeft: () => seek(step - 1), ArrowRight: () => seek(step + 1) }[event.key];
  if (act) event.preventDefault(), act();
};
open_(0);
