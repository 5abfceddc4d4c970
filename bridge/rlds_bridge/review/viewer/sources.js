// Where the data comes from: the page itself, or the server. Both give `update`, `episode` and `frames`.
const stored = (kind) => [...document.querySelectorAll(`script.${kind}`)];
const FRAMES_PER_REQUEST = 16;

const pageSource = {
  isServed: false,
  async update() {
    const rows = stored("row").map((script) => JSON.parse(script.textContent));
    this.numbers = rows.map((row) => row.number);
    return { ...JSON.parse(stored("dataset")[0].textContent), rows, marks: {} };
  },
  async episode(number) {
    const episode = JSON.parse(stored("episode")[this.numbers.indexOf(number)].textContent);
    this.thumbnails = episode.thumbnails;
    return episode;
  },
  frames(number, camera, first) {
    return this.thumbnails[camera].slice(first, first + FRAMES_PER_REQUEST);
  },
};

const serverSource = {
  isServed: true,
  async request(path, options) {
    const response = await fetch(path, options);
    const content = await response.json();
    if (!response.ok) throw new Error(content.error);
    return content;
  },
  update(version, since, wanted) {
    return this.request(`api/update?${new URLSearchParams({ version, since, wanted })}`);
  },
  episode(number) {
    return this.request(`api/episode?number=${number}`);
  },
  frames(number, camera, first) {
    return this.request(`api/frames?number=${number}&camera=${camera}&first=${first}&count=${FRAMES_PER_REQUEST}`);
  },
  mark(episode, changes) {
    const body = JSON.stringify({ number: episode.number, id: episode.id, changes });
    return this.request("api/mark", { method: "POST", headers: { "Content-Type": "application/json" }, body, keepalive: true });
  },
};

const source = stored("dataset").length ? pageSource : serverSource;
