// One plot for each vector, with its axes, the names of its dimensions, and their values at the current step.
const PLOT = { width: 380, height: 118, left: 58, right: 372, top: 6, bottom: 98 };
const digits = (value, count) => (value === null ? "NaN" : String(Number(value.toPrecision(count))));

function valueRange(lines) {
  let low = Infinity;
  let high = -Infinity;
  for (const line of lines) {
    for (const value of line) {
      if (value === null) continue;
      low = Math.min(low, value);
      high = Math.max(high, value);
    }
  }
  if (low > high) return [-1, 1];
  const room = Math.max(Math.abs(low) / 10, 1);
  return low === high ? [low - room, high + room] : [low, high];
}

// Returns the function that shows a step and the trim points.
function addPlot(parent, { key, names, lines }, episode, seek) {
  const figure = add(parent, "figure");
  add(figure, "b", key);
  const chart = shape(figure, "svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": key });
  const last = Math.max(episode.steps - 1, 1);
  const [low, high] = valueRange(lines);
  const x = (step) => PLOT.left + (step / last) * (PLOT.right - PLOT.left);
  const y = (value) => PLOT.bottom - ((value - low) / (high - low)) * (PLOT.bottom - PLOT.top);

  const precision = Math.min(7, 3 + Math.max(0, Math.ceil(Math.log10(Math.abs(high) / (high - low)))));
  for (const value of [low, (low + high) / 2, high]) {
    shape(chart, "line", { x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value), stroke: "#8885" });
    shape(chart, "text", { x: PLOT.left - 4, y: y(value) + 4, "text-anchor": "end" }, digits(value, precision));
  }
  for (const [step, anchor] of [[0, "start"], [Math.round(last / 2), "middle"], [last, "end"]]) {
    const label = episode.rate ? `${digits(step / episode.rate, 3)} s` : `step ${step}`;
    if (anchor !== "middle" || last > 3) shape(chart, "text", { x: x(step), y: PLOT.height - 5, "text-anchor": anchor }, label);
  }

  const caption = add(figure, "figcaption");
  const readouts = lines.map((line, at) => {
    const colour = `hsl(${(at * 137 + 215) % 360} 65% 48%)`;
    // A line begins anew after each NaN, and "h0" leaves a dot where a value stands alone.
    const moves = line.map((value, t) => {
      if (value === null) return "";
      const point = `${x(t).toFixed(1)} ${y(value).toFixed(1)}`;
      return t && line[t - 1] !== null ? `L${point}` : `M${point}h0`;
    });
    shape(chart, "path", { d: moves.join(""), fill: "none", stroke: colour, "stroke-width": 1.5, "stroke-linecap": "round" });
    const readout = add(caption, "span");
    readout.style.color = colour;
    return readout;
  });

  const column = { y: PLOT.top, height: PLOT.bottom - PLOT.top };
  const cutBefore = shape(chart, "rect", { ...column, x: PLOT.left, fill: "#8886" });
  const cutAfter = shape(chart, "rect", { ...column, fill: "#8886" });
  const cursor = shape(chart, "rect", { ...column, width: 1, fill: "currentColor" });
  chart.onclick = (event) => {
    const box = chart.getBoundingClientRect();
    const across = ((event.clientX - box.left) / box.width) * PLOT.width;
    seek(Math.round(((across - PLOT.left) / (PLOT.right - PLOT.left)) * last));
  };
  return (step, mark) => {
    const end = x(Math.min((mark.stop ?? Infinity) - 1, last));
    cutBefore.setAttribute("width", x(mark.start ?? 0) - PLOT.left);
    cutAfter.setAttribute("x", end);
    cutAfter.setAttribute("width", PLOT.right - end);
    cursor.setAttribute("x", x(step));
    readouts.forEach((readout, at) => (readout.textContent = `${names[at]}: ${digits(lines[at][step], 7)}`));
  };
}
