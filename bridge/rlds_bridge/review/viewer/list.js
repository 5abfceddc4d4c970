// The list of episodes. Only the rows in sight are elements, so its length does not matter.
const ROW_HEIGHT = 56;
const MOST_SUGGESTED_TASKS = 200;

// What is known of an episode, and what it is marked as, each as a text and a class.
function badges(row, mark) {
  const found = [];
  if (mark.bad) found.push(["marked bad", "mark error"]);
  if (mark.success !== undefined) found.push([mark.success ? "marked success" : "marked failure", "mark"]);
  else if (typeof row.success === "boolean") found.push(row.success ? ["success", "success"] : ["no success", ""]);
  if (mark.start !== undefined || mark.stop !== undefined) {
    found.push([`keep ${mark.start ?? 0} to ${mark.stop === undefined ? "end" : mark.stop - 1}`, "mark"]);
  }
  if (mark.task !== undefined) found.push(["new instruction", "mark"]);
  const kinds = new Map((row.findings ?? []).map((finding) => [finding.kind, finding.severity]));
  return [...kinds, ...found];
}

const list = {
  rows: new Map(), // by number
  marks: {},
  shown: [],
  current: null,

  markOf(number) {
    return this.marks[number] ?? {};
  },

  tasksOf(row) {
    const task = this.markOf(row.number).task;
    return task === undefined ? row.tasks ?? [] : [task];
  },

  passes(row, words, kind) {
    const mark = this.markOf(row.number);
    const isMarked = Object.keys(mark).length > 0;
    const kinds = {
      all: true,
      findings: row.findings?.length > 0,
      failures: (mark.success ?? row.success) === false,
      marked: isMarked,
      unmarked: !isMarked,
    };
    return kinds[kind] && (!words || this.tasksOf(row).some((task) => task.toLowerCase().includes(words)));
  },

  filter() {
    const words = $("filter").value.trim().toLowerCase();
    const kind = $("show").value;
    this.shown = [...this.rows.values()].filter((row) => this.passes(row, words, kind));
    $("episodes").style.height = `${this.shown.length * ROW_HEIGHT}px`;
    this.draw();
  },

  suggestTasks() {
    const tasks = new Set([...this.rows.values()].flatMap((row) => this.tasksOf(row)));
    $("tasks").replaceChildren();
    for (const task of [...tasks].slice(0, MOST_SUGGESTED_TASKS)) add($("tasks"), "option").value = task;
  },

  inSight() {
    const first = Math.floor($("list").scrollTop / ROW_HEIGHT);
    return [first, this.shown.slice(first, first + Math.ceil($("list").clientHeight / ROW_HEIGHT) + 1)];
  },

  draw() {
    const [first, rows] = this.inSight();
    const parent = $("episodes");
    while (parent.children.length > rows.length) parent.lastChild.remove();
    rows.forEach((row, at) => {
      const button = parent.children[at] ?? add(parent, "button");
      const steps = row.steps === undefined ? "" : ` · ${row.steps} steps`;
      const state = badges(row, this.markOf(row.number));
      const content = [row.label + steps, this.tasksOf(row).join("; "), state];
      button.style.top = `${(first + at) * ROW_HEIGHT}px`;
      button.tabIndex = -1;
      button.toggleAttribute("aria-current", row.number === this.current);
      button.onclick = () => openEpisode(row.number);
      if (button.content === JSON.stringify(content)) return; // an element that is replaced loses a click
      button.content = JSON.stringify(content);
      button.replaceChildren();
      add(button, "span", content[0], "line");
      add(button, "small", content[1] || " ", "line");
      const line = add(button, "small", state.length ? "" : " ", "line");
      for (const [text, className] of state) add(line, "span", `${text} `, className);
    });
  },

  select(number) {
    this.current = number;
    const top = this.shown.findIndex((row) => row.number === number) * ROW_HEIGHT;
    const pane = $("list");
    if (top >= 0) pane.scrollTop = Math.max(Math.min(pane.scrollTop, top), top + ROW_HEIGHT - pane.clientHeight);
    this.draw();
  },

  // The row that is so many away. The current one may have just left the filter, by being marked.
  neighbour(distance) {
    const order = [...this.rows.keys()];
    const places = new Map(order.map((number, place) => [number, place]));
    const here = places.get(this.current);
    const beyond = this.shown.filter((row) => (places.get(row.number) - here) * distance > 0);
    if (distance < 0) beyond.reverse();
    return beyond[Math.min(Math.abs(distance), beyond.length) - 1]?.number;
  },
};
