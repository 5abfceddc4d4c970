// The open episode: its cameras, plots and scrubber.
const DEFAULT_RATE = 10;
const CACHED_BLOCKS = 200; // of each camera
const MOST_REQUESTS = 2; // of each camera, so that scrubbing never queues what nobody waits for

// Returns the function that shows a step, and says whether its frame had arrived.
function addCamera(parent, episode, camera, onArrival) {
  const name = episode.cameras[camera];
  const figure = add(parent, "figure");
  const image = add(figure, "img");
  const caption = add(figure, "figcaption", name, "line");
  const blocks = new Map();
  const waiting = new Set();

  function fetchBlock(first) {
    if (first >= episode.steps || blocks.has(first) || waiting.has(first) || waiting.size >= MOST_REQUESTS) return;
    const frames = source.frames(episode.number, camera, first);
    if (Array.isArray(frames)) return blocks.set(first, frames);
    waiting.add(first);
    frames.then(
      (arrived) => {
        waiting.delete(first);
        blocks.set(first, arrived);
        if (blocks.size > CACHED_BLOCKS) blocks.delete(blocks.keys().next().value);
        onArrival();
      },
      () => waiting.delete(first),
    );
  }

  return (step) => {
    const first = step - (step % FRAMES_PER_REQUEST);
    fetchBlock(first);
    const frame = blocks.get(first)?.[step - first];
    image.classList.toggle("waiting", frame === undefined);
    if (frame === undefined) return false;
    fetchBlock(first + FRAMES_PER_REQUEST);
    const fault = !frame ? "does not decode" : episode.missing[camera].includes(step) ? "missing" : "";
    caption.textContent = fault ? `${name}: ${fault}` : name;
    image.alt = caption.textContent;
    image.src = `data:image/jpeg;base64,${frame}`;
    return true;
  };
}

const player = {
  episode: null,
  step: 0,
  mark: {},
  timer: null,

  open(episode, step) {
    this.episode = episode;
    for (const id of ["cameras", "plots"]) $(id).replaceChildren();
    const repaint = () => this.episode === episode && this.show(this.step);
    this.cameras = episode.cameras.map((name, at) => addCamera($("cameras"), episode, at, repaint));
    this.plots = episode.plots.map((plot) => addPlot($("plots"), plot, episode, (wanted) => this.seek(wanted)));
    $("cameras").hidden = !this.cameras.length;
    $("metadata").textContent = Object.entries(episode.metadata).map((pair) => pair.join(": ")).join("\n");
    $("scrubber").max = Math.max(episode.steps - 1, 0);
    this.seek(step);
  },

  taskAt(step) {
    return this.mark.task ?? this.episode.tasks.findLast(([first]) => first <= step)?.[1] ?? "";
  },

  show(wanted) {
    const episode = this.episode;
    this.step = Math.max(0, Math.min(wanted, episode.steps - 1));
    $("scrubber").value = this.step;
    $("position").textContent = `step ${this.step} of ${episode.steps}`;
    $("task").textContent = episode.error || this.taskAt(this.step) || "(no instruction)";
    for (const paint of this.plots) paint(this.step, this.mark);
    this.hasFrames = this.cameras.map((paint) => paint(this.step)).every(Boolean);
  },

  seek(wanted) {
    clearInterval(this.timer);
    this.timer = null;
    $("play").textContent = "Play";
    this.show(wanted);
    rememberPlace();
  },

  toggle() {
    if (this.timer) return this.seek(this.step);
    const stop = Math.min(this.mark.stop ?? Infinity, this.episode.steps);
    let position = this.step + 1 < stop ? this.step : this.mark.start ?? 0;
    let before = performance.now();
    $("play").textContent = "Pause";
    // By the clock, so that a slow machine skips frames. The clock stands while frames are on their way.
    this.timer = setInterval(() => {
      const now = performance.now();
      if (this.hasFrames) position += ((now - before) / 1000) * (this.episode.rate || DEFAULT_RATE);
      before = now;
      if (position + 1 >= stop) this.seek(stop - 1);
      else if (Math.floor(position) !== this.step) this.show(Math.floor(position));
    }, 10);
  },
};
