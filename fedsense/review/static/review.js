"use strict";
// Names and labels reach the page only as textContent or canvas text, so they stay text.

const COLOURS = ["#56b4e9", "#e69f00", "#5cc8a0", "#cc79a7", "#f0e442", "#f08a5d", "#b39ddb", "#b5b55a", "#80cbc4"];
const PLAIN = {"unknown": "#d1d5db", "none of these": "#d1d5db", "not-worn": "#9ca3af", "frozen": "#9ca3af", "no label": "#fff"};
const LINES = ["#0072b2", "#d55e00", "#009e73", "#882255", "#999933", "#332288"];
const KEYS = "123456789bcdefghijklmopqrstvwxyz";
const GUTTER = 76, MARGIN = 36, LANE = 22;  // pixels
const byId = id => document.getElementById(id);

const state = {person: 0, about: null, view: null, selection: null, offer: null, marks: [], activities: []};
let plots = [];
let lastOffer = -1;
let hasModel = false;
let queue = Promise.resolve();
let isDrawing = false;

async function call(name, body = {}) {
  const response = await fetch(name, {method: "POST", body: JSON.stringify(body)}).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("The server has stopped. What was shown as saved is safe. Start fedsense review again.");
  }
  const answer = await response.json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

function fail(error) {
  byId("error").textContent = error.message;
  byId("error").hidden = false;
  byId("progress").hidden = true;
}

// Actions wait for each other, so that a quick second key labels what the first has led to.
function act(work) {
  queue = queue.then(() => { byId("error").hidden = true; return work(); }).catch(fail);
}

function showProgress(share) {
  byId("progress").hidden = share === null;
  if (share) byId("progress").value = share;
  else byId("progress").removeAttribute("value");
}

function colourOf(label) {
  if (Object.hasOwn(PLAIN, label)) return PLAIN[label];
  const cluster = /^cluster-(\d+)$/.exec(label);
  return COLOURS[(cluster ? Number(cluster[1]) : Math.max(state.activities.indexOf(label), 0)) % COLOURS.length];
}

function timeText(time, step) {
  const {datedUntil, zone, offset} = state.about;
  const digits = step < 0.1 ? 2 : step < 1 ? 1 : 0;
  if (!datedUntil || time > datedUntil + 5) {
    const seconds = Math.abs(time - datedUntil);
    const within = new Date(1000 * seconds + 0.5).toISOString().slice(14, digits ? 20 + digits : 19);
    return `${time < datedUntil ? "-" : ""}${Math.floor(seconds / 3600)}:${within}`;
  }
  const form = {timeZone: zone || "UTC", hour: "2-digit", minute: "2-digit", hourCycle: "h23"};
  if (step < 60) form.second = "2-digit";
  if (digits) form.fractionalSecondDigits = digits;
  if (step >= 3600) Object.assign(form, {weekday: "short", day: "numeric", month: "short"});
  return new Date(1000 * (time + (zone ? 0 : offset)) + 0.5).toLocaleString("en-GB", form);
}

function ticksOf(width) {
  const [start, end] = state.view;
  const steps = [0.01, 0.05, 0.2, 1, 2, 5, 15, 30, 60, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400];
  const wanted = (end - start) * 130 / width;
  const step = steps.find(each => each >= wanted) ?? 86400 * Math.ceil(wanted / 86400);
  const shift = state.about.datedUntil ? state.about.offset : 0;
  const first = Math.ceil((start + shift) / step) * step - shift;
  return {step, times: Array.from({length: Math.floor((end - first) / step) + 1}, (_, at) => first + at * step)};
}

function drawLanes() {
  const canvas = byId("lanes");
  const isBlind = state.offer && state.offer.guess === null;
  const lanes = [["file", state.about.files], ["labels", [...state.about.labels, ...state.marks]]];
  if (hasModel) lanes.push(["model", isBlind ? [] : state.about.answers]);
  const width = canvas.clientWidth - GUTTER - MARGIN;
  canvas.style.height = `${LANE * (lanes.length + 1)}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = LANE * (lanes.length + 1) * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  const [start, end] = state.view;
  const pixel = time => GUTTER + width * Math.min(Math.max((time - start) / (end - start), 0), 1);
  lanes.forEach(([title, ranges], lane) => {
    pen.fillStyle = "#1f2937";
    pen.fillText(title, 0, LANE * lane + 15);
    for (const [from, to, label] of ranges.filter(range => range[1] > start && range[0] < end)) {
      const size = pixel(to) - pixel(from);
      pen.fillStyle = lane ? colourOf(label) : "#e5e7eb";
      pen.fillRect(pixel(from), LANE * lane + 1, Math.max(size, 1), LANE - 2);
      pen.fillStyle = "#111827";
      if (size > 30 && size > pen.measureText(label).width + 8) pen.fillText(label, pixel(from) + 4, LANE * lane + 15);
    }
  });
  const {step, times} = ticksOf(width);
  pen.textAlign = "center";
  pen.fillStyle = "#4b5563";
  times.forEach(time => pen.fillText(timeText(time, step), pixel(time), LANE * lanes.length + 17));
}

function drawSelection(plot) {
  const {ctx, bbox} = plot;
  ctx.save();
  ctx.fillStyle = "#6b728066";
  ctx.fillRect(bbox.left + bbox.width / 2, bbox.top, 1, bbox.height);
  if (state.selection) {
    const within = time => Math.min(Math.max(plot.valToPos(time, "x", true), bbox.left), bbox.left + bbox.width);
    const [from, to] = state.selection.map(within);
    ctx.fillStyle = "#2563eb30";
    ctx.fillRect(from, bbox.top, Math.max(to - from, 2), bbox.height);
  }
  ctx.restore();
}

function redraw() {
  drawLanes();
  plots.forEach(plot => plot.redraw(false));
  const chosen = state.selection;
  byId("selection").textContent = chosen
    ? `${timeText(chosen[0], 0.5)} to ${timeText(chosen[1], 0.5)}, ${(chosen[1] - chosen[0]).toFixed(1)} s`
    : "No stretch is chosen.";
}

// Only one view is asked for at a time, and then the newest.
async function show(start, end) {
  const [first, last] = state.about.extent;
  const length = Math.min(Math.max(end - start, 8 / state.about.rate), 1.02 * (last - first));
  const middle = Math.min(Math.max((start + end) / 2, first), last);
  state.view = [middle - length / 2, middle + length / 2];
  if (isDrawing) return;
  isDrawing = true;
  try {
    for (let view = null; view !== state.view;) {
      const about = state.about;
      view = state.view;
      const width = Math.max(byId("plots").clientWidth - GUTTER - MARGIN, 100);
      const {data} = await call("view", {person: state.person, start: view[0], end: view[1], width});
      if (about.channels !== state.about.channels && view !== state.view) continue;
      plots.forEach((plot, at) => plot.setData([data[0], ...about.sensors[at].map(channel => data[channel + 1])]));
      redraw();
      document.body.dataset.shown = `${view[0]} ${view[1]} ${data[0].length}`;
    }
  } catch (error) {
    fail(error);
  } finally {
    isDrawing = false;
  }
}

function zoom(factor, at = (state.view[0] + state.view[1]) / 2) {
  show(...state.view.map(time => at + (time - at) * factor));
}

function pan(share) {
  show(...state.view.map(time => time + share * (state.view[1] - state.view[0])));
}

function makePlots() {
  plots.forEach(plot => plot.destroy());
  const height = Math.min(Math.max((innerHeight - 400) / state.about.sensors.length - 28, 90), 300);
  plots = state.about.sensors.map(channels => {
    const lines = channels.map((channel, at) => ({label: state.about.channels[channel], stroke: LINES[at % 6]}));
    const plot = new uPlot({
      width: byId("plots").clientWidth,
      height,
      padding: [6, MARGIN, 6, 0],
      scales: {x: {time: false, range: () => state.view}},
      axes: [{show: false}, {size: GUTTER}],
      series: [{}, ...lines],
      legend: {live: false},
      cursor: {y: false, points: {show: false}, drag: {setScale: false}, bind: {dblclick: () => null}},
      hooks: {draw: [drawSelection], setSelect: [takeSelection]},
    }, [[], ...lines.map(() => [])], byId("plots"));
    plot.over.addEventListener("wheel", event => {
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / 800);
      else zoom(Math.exp(event.deltaY / 300), plot.posToVal(event.offsetX, "x"));
    });
    return plot;
  });
}

function takeSelection(plot) {
  const {left, width} = plot.select;
  if (width > 1) state.selection = [plot.posToVal(left, "x"), plot.posToVal(left + width, "x")];
  plot.setSelect({width: 0, height: 0}, false);
  document.activeElement.blur();
  redraw();
}

function setEdge(edge) {
  const middle = (state.view[0] + state.view[1]) / 2;
  const other = state.selection ? state.selection[1 - edge] : middle;
  state.selection = edge ? [Math.min(other, middle), middle] : [middle, Math.max(other, middle)];
  redraw();
}

function addActivities(names) {
  const fold = name => name.trim().toLowerCase();
  for (const name of names.filter(each => !state.activities.some(known => fold(known) === fold(each)))) {
    const button = document.createElement("button");
    const key = document.createElement("kbd");
    key.textContent = KEYS[state.activities.push(name) - 1] ?? "";
    button.append(key, ` ${name}`);
    button.style.borderLeftColor = colourOf(name);
    button.onclick = () => act(() => label(name));
    byId("activities").append(button);
  }
}

function takeMarks({marks, minutes}) {
  state.marks = marks;
  addActivities([...new Set(marks.map(mark => mark[2]))].filter(name => !Object.hasOwn(PLAIN, name)));
  byId("minutes").textContent = `${minutes.toFixed(1)} minutes labelled`;
  if (state.view) redraw();
}

async function awaitAnswers(person, shown) {
  for (let about = shown; about.progress !== null && state.about === shown;) {
    about = await call("person", {person});
    shown.answers = about.answers;
    showProgress(about.progress);
    if (about.progress !== null) await new Promise(resolve => setTimeout(resolve, 300));
  }
  redraw();
}

async function open(person, view) {
  if (person !== state.person || !state.about) {
    let about;
    do {
      about = await call("person", {person});
      showProgress(about.progress);
    } while (!about.extent);
    Object.assign(state, {person, about, marks: [], selection: null, offer: null, view: about.extent});
    byId("person").value = person;
    history.replaceState(null, "", `#${person}`);
    byId("warnings").replaceChildren(...about.warnings.map(text => Object.assign(document.createElement("li"), {textContent: text})));
    addActivities(about.classes);
    makePlots();
    awaitAnswers(person, about).catch(fail);
  }
  await show(...(view ?? state.about.extent));
  takeMarks(await call("marks", {person}));
}

async function next(said = "") {
  let offer;
  do {
    offer = await call("offer", {after: lastOffer});
    showProgress(offer.progress);
  } while (offer.progress !== null);
  lastOffer = offer.number;
  const [start, end] = offer.range;
  await open(offer.person, [2 * start - end, 2 * end - start]);
  Object.assign(state, {offer, selection: offer.range});
  const question = offer.guess === null ? "This one is random, and will score the model. What is it?"
    : state.activities.includes(offer.guess) ? `The model says ${offer.guess}. Press Enter to accept that, or another key.`
    : offer.guess === "unknown" ? "The model does not know this. What is it?"
    : `This is typical of ${offer.guess}. Its label names that cluster.`;
  byId("status").textContent = `${said} ${question}`;
  redraw();
}

async function label(name) {
  if (!state.selection) throw new Error("First choose a stretch: drag over it, or use [ and ].");
  const [start, end] = state.selection;
  const range = state.offer?.range;
  const isOffered = Boolean(range) && start < range[1] && end > range[0];
  byId("status").textContent = "Not saved yet.";
  takeMarks(await call("label", {person: state.person, start, end, label: name, offer: isOffered ? state.offer.number : null}));
  const said = `Saved: ${name}, ${(end - start).toFixed(1)} s.`;
  byId("status").textContent = said;
  if (isOffered && state.selection === range) return next(said);
  state.selection = null;
  redraw();
}

async function undo() {
  takeMarks(await call("undo", {person: state.person}));
  byId("status").textContent = "Undone.";
}

function step(by) {
  const person = state.person + by;
  if (byId("person").options[person]) return open(person);
}

const ACTIONS = {
  "ArrowLeft": () => pan(-0.1), "ArrowRight": () => pan(0.1),
  "ArrowUp": () => zoom(0.5), "ArrowDown": () => zoom(2), "+": () => zoom(0.5), "-": () => zoom(2),
  "Home": () => show(...state.about.extent), "PageUp": () => step(-1), "PageDown": () => step(1),
  "[": () => setEdge(0), "]": () => setEdge(1),
  "Escape": () => { Object.assign(state, {selection: null, offer: null}); redraw(); },
  "0": () => label("none of these"), "Delete": () => label("no label"), "Backspace": () => label("no label"),
  "Enter": () => state.activities.includes(state.offer?.guess) && label(state.offer.guess),
  "u": undo, "n": () => next(),
};

document.addEventListener("keydown", event => {
  const isTyping = event.target.matches("input, select") || (event.key === "Enter" && event.target.matches("button"));
  const isUndo = event.key === "z" && (event.ctrlKey || event.metaKey);
  const isShortcut = event.metaKey || (event.ctrlKey !== event.altKey && !"[]".includes(event.key));
  if (isTyping || (isShortcut && !isUndo)) return;
  const activity = event.key.length === 1 && state.activities[KEYS.indexOf(event.key)];
  const action = isUndo ? undo : ACTIONS[event.key] ?? (activity && (() => label(activity)));
  if (event.key === "a") byId("new").focus();
  else if (action) act(action);
  else return;
  event.preventDefault();
});
document.addEventListener("click", event => event.detail && event.target.closest("button")?.blur());
byId("new").onkeydown = event => {
  const name = event.target.value.trim();
  if (event.key === "Enter" && name) addActivities([name]);
  if (event.key === "Enter" || event.key === "Escape") {
    event.target.value = "";
    event.target.blur();
  }
};
byId("person").onchange = event => {
  const person = Number(event.target.value);
  event.target.blur();
  act(() => open(person).finally(() => { byId("person").value = state.person; }));
};
for (const [id, key] of Object.entries({whole: "Home", next: "n", other: "0", clear: "Delete", undo: "u"})) {
  byId(id).onclick = () => act(ACTIONS[key]);
}
addEventListener("resize", () => state.about && (makePlots(), show(...state.view)));
// Another tab may have labelled something meanwhile.
addEventListener("focus", () => state.about && call("marks", {person: state.person}).then(takeMarks, fail));

act(async () => {
  const study = await call("study");
  hasModel = study.hasModel;
  byId("next").hidden = !hasModel;
  byId("person").append(...study.people.map((name, at) => new Option(name, at)));
  addActivities(study.activities);
  await open(Math.min(Number(location.hash.slice(1)) || 0, study.people.length - 1));
});
