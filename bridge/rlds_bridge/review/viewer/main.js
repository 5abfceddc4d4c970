// Opening episodes, marking them, the keyboard, and following the server.
const POLL_MILLISECONDS = 400;
const dataset = { version: "", since: 0, total: 0, read: 0, checked: 0 };
let opening = Promise.resolve(); // keys wait for it, so that a quick operator never marks the episode before
let saving = Promise.resolve();
let unsaved = 0;
let marksChanged = 0;
let placeTimer = null;

function rememberPlace() {
  clearTimeout(placeTimer); // browsers limit how often a page may do this
  placeTimer = setTimeout(() => {
    const place = { episode: list.current, step: player.step, task: $("filter").value, show: $("show").value };
    history.replaceState(null, "", `#${new URLSearchParams(place)}`);
  }, 100);
}

function drawHeading() {
  const row = list.rows.get(player.episode?.number);
  if (!row) return;
  player.mark = list.markOf(row.number);
  const content = JSON.stringify([row, player.mark]);
  if ($("heading").content === content) return;
  $("heading").content = content;
  $("heading").replaceChildren();
  add($("heading"), "b", row.label);
  for (const [text, className] of badges(row, player.mark)) add($("heading"), "span", text, className);
  $("findings").replaceChildren();
  for (const { severity, step, text } of row.findings ?? []) {
    const button = add($("findings"), "button", step === null ? text : `Step ${step}: ${text}`, severity);
    button.onclick = () => player.seek(step ?? 0);
  }
  player.show(player.step);
}

function drawList() {
  list.filter();
  const { total, read, checked } = dataset;
  const progress = read < total ? ` Read ${read}.` : checked < total ? ` Checked ${checked}.` : "";
  const inFile = list.rows.size < total ? ` This file holds only ${list.rows.size}.` : "";
  $("count").textContent = `${list.shown.length} of ${total} episodes.${source.isServed ? progress : inFile}`;
  drawHeading();
}

function openEpisode(number, step = 0) {
  if (number === undefined) return opening;
  list.select(number);
  opening = source.episode(number).then(
    (episode) => {
      if (list.current !== number) return;
      player.mark = list.markOf(number);
      player.open(episode, step);
      drawHeading();
    },
    (error) => ($("alert").textContent = `The episode cannot be opened: ${error.message}`),
  );
  return opening;
}

function mark(changes) {
  const episode = player.episode;
  if (!source.isServed) return;
  const entries = Object.entries({ ...list.markOf(episode.number), ...changes });
  list.marks[episode.number] = Object.fromEntries(entries.filter(([, value]) => value !== null));
  drawList();
  unsaved += 1;
  marksChanged += 1;
  $("saved").textContent = "Saving…";
  saving = saving
    .then(() => source.mark(episode, changes))
    .then(
      () => true,
      (error) => {
        $("alert").textContent = `The mark of ${episode.label} was NOT saved: ${error.message}`;
        return false;
      },
    )
    .then((isSaved) => {
      unsaved -= 1;
      marksChanged += 1;
      if (!unsaved) $("saved").textContent = isSaved ? "Saved" : "";
    });
}

function toggleMark(name, value) {
  mark({ [name]: player.mark[name] === value ? null : value });
}

function markStart() {
  const start = player.step === player.mark.start || !player.step ? null : player.step;
  mark(player.step >= player.mark.stop ? { start, stop: null } : { start });
}

function markStop() {
  const after = player.step + 1;
  const stop = after === player.mark.stop || after >= player.episode.steps ? null : after;
  mark(player.step < player.mark.start ? { start: null, stop } : { stop });
}

function editInstruction() {
  if (!source.isServed) return;
  const input = $("instruction");
  input.value = !queuedCount && player.episode?.number === list.current ? player.taskAt(player.step) : "";
  input.hidden = false;
  input.focus();
  input.select();
}

const move = (distance) => () => openEpisode(list.neighbour(distance));
const focus = (id) => () => $(id).focus();
// These act at once, since what is typed next depends on them.
const IMMEDIATE_KEYS = {
  arrowdown: move(1), j: move(1), arrowup: move(-1), k: move(-1), pagedown: move(10), pageup: move(-10),
  "/": focus("filter"),
  t: editInstruction,
};
const EPISODE_KEYS = {
  " ": () => player.toggle(),
  arrowleft: (event) => player.seek(player.step - (event.shiftKey ? 10 : 1)),
  arrowright: (event) => player.seek(player.step + (event.shiftKey ? 10 : 1)),
  home: () => player.seek(0),
  end: () => player.seek(Infinity),
  b: () => toggleMark("bad", true),
  s: () => toggleMark("success", true),
  f: () => toggleMark("success", false),
  i: markStart, "[": markStart, o: markStop, "]": markStop,
  x: () => mark({ bad: null, success: null, task: null, start: null, stop: null }),
};
let queuedKeys = Promise.resolve();
let queuedCount = 0;

// Do something to the selected episode once it is open, after whatever was asked before.
function whenOpen(action) {
  queuedCount += 1;
  queuedKeys = queuedKeys
    .then(() => opening)
    .then(() => player.episode?.number === list.current && action())
    .catch(reportError)
    .then(() => (queuedCount -= 1));
}

function onKeyInField(event) {
  if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
  const field = event.target;
  const task = field.value.trim();
  event.preventDefault();
  field.blur();
  if (event.key === "Escape") return;
  if (field.id === "instruction") whenOpen(() => mark({ task: task || null }));
  else if (!list.shown.some((row) => row.number === list.current)) openEpisode(list.shown[0]?.number);
}

document.onkeydown = (event) => {
  if (["filter", "instruction", "show"].includes(event.target.id)) return onKeyInField(event);
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || !(key in IMMEDIATE_KEYS || key in EPISODE_KEYS)) return;
  event.preventDefault();
  if (key in EPISODE_KEYS) whenOpen(() => EPISODE_KEYS[key](event));
  else if (queuedCount && !"/t".includes(key)) whenOpen(IMMEDIATE_KEYS[key]);
  else IMMEDIATE_KEYS[key]();
};
for (const [id, key] of Object.entries({ play: " ", bad: "b", success: "s", failure: "f" })) {
  $(id).onclick = (event) => {
    event.target.blur(); // or the space bar would press it again
    whenOpen(EPISODE_KEYS[key]);
  };
}
$("instruction").onblur = (event) => (event.target.hidden = true);
$("scrubber").oninput = (event) => player.seek(Number(event.target.value));
$("filter").oninput = $("show").onchange = () => (drawList(), rememberPlace());
$("filter").onfocus = () => list.suggestTasks();
$("list").onscroll = window.onresize = () => list.draw();
window.onbeforeunload = (event) => void (unsaved && event.preventDefault());

// Take what is new from the source. Returns whether it is another dataset than before.
async function update() {
  const wanted = [list.current, ...list.inSight()[1].map((row) => row.number)].filter((number) => number !== null);
  const marksBefore = marksChanged;
  const news = await source.update(dataset.version, dataset.since, wanted);
  const isNew = news.version !== dataset.version;
  if (isNew) {
    list.rows = new Map();
    let number = 0;
    for (const [split, count] of news.splits ?? []) {
      for (let position = 0; position < count; position++, number++) {
        list.rows.set(number, { number, label: `${split} episode ${position}` });
      }
    }
    document.title = $("title").textContent = news.name;
    $("problems").textContent = news.problems.join("\n");
  }
  for (const row of news.rows) list.rows.set(row.number, { ...list.rows.get(row.number), ...row });
  if (!unsaved && marksBefore === marksChanged) list.marks = news.marks;
  for (const name of Object.keys(dataset)) dataset[name] = news[name];
  drawList();
  return isNew;
}

async function follow() {
  const lost = "The server does not answer, so no mark is saved.";
  try {
    if (await update()) {
      const number = Math.min(list.current, dataset.total - 1);
      const episode = await source.episode(number);
      if (list.current >= dataset.total || (number === list.current && episode.id !== player.episode?.id)) openEpisode(number);
    }
    if ($("alert").textContent.startsWith(lost)) $("alert").textContent = "";
  } catch (error) {
    if (!$("alert").textContent) $("alert").textContent = `${lost} (${error.message})`;
  }
  setTimeout(follow, POLL_MILLISECONDS);
}

async function start() {
  const place = new URLSearchParams(location.hash.slice(1));
  for (const element of document.querySelectorAll(".served")) element.hidden = !source.isServed;
  $("filter").value = place.get("task") ?? "";
  if ([...$("show").options].some((option) => option.value === place.get("show"))) $("show").value = place.get("show");
  $("alert").onclick = () => ($("alert").textContent = "");
  await update();
  const number = Number(place.get("episode") ?? NaN);
  await openEpisode(list.rows.has(number) ? number : list.rows.keys().next().value, Number(place.get("step")) || 0);
  if (source.isServed) follow();
}

start().catch((error) => ($("alert").textContent = `The dataset cannot be opened: ${error.message}`));
