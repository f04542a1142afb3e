// Draws one recorded step: the physical blocks by owner, and each sequence's block table.
"use strict";
const byId = (id) => document.getElementById(id);
const maps = JSON.parse(byId("maps").textContent);
const slider = byId("step");
const DROPPED = -1; // a table's entry for a block that the retention policy has given back
const STEP_MS = 400;
let player = null;
let steered = false; // until the reader picks a step, each run opens on its busiest

function add(parent, tag, classes = "", text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.className = classes;
  element.textContent = text;
  return element;
}

// `holders` are the sequences that have one block in their tables, each with its place there.
function paint(element, holders) {
  element.classList.add(holders.length > 1 ? "shared" : "owned");
  element.style.setProperty("--hue", (205 + holders[0].seq.request * 137.5) % 360);
}

function drawBlock(block, holders, kept, size) {
  const cell = add(byId("blocks"), "div", kept ? "block kept" : "block", block);
  if (!holders.length) return cell;
  paint(cell, holders);
  const names = holders.map(({ seq }) => seq.name);
  add(cell, "b", "", names.length > 1 ? `\u00d7${names.length}` : names[0]);
  const filled = (edge) =>
    Math.max(...holders.map(({ seq, place }) => Math.min(Math.max(seq[edge] - place * size, 0), size)));
  const bar = add(cell, "div", "fill");
  add(bar, "span", "old").style.width = `${(100 * filled("start")) / size}%`;
  add(bar, "span", "new").style.width = `${(100 * (filled("end") - filled("start"))) / size}%`;
  cell.title = `${filled("end")} of ${size} slots filled; held by ${names.join(", ")}`;
  return cell;
}

function drawTable(seq, holders, cells) {
  const row = add(byId("tables"), "div", "table");
  add(add(row, "span"), "b", "", seq.name).after(` ${seq.end} tokens`);
  const entries = add(row, "span");
  for (const block of seq.table) {
    if (block === DROPPED) add(entries, "span", "entry dropped", "\u2013").title = "dropped";
    else paint(add(entries, "span", "entry", block), holders[block]);
  }
  row.onmouseenter = () => cells.forEach((cell, block) => cell.classList.toggle("dim", !seq.table.includes(block)));
  row.onmouseleave = () => cells.forEach((cell) => cell.classList.remove("dim"));
}

function draw() {
  const map = maps[byId("run").selectedIndex];
  const at = slider.valueAsNumber;
  const frame = map.frames[at];
  const cut = map.frames.length < map.steps ? ` (the first ${map.frames.length} are kept)` : "";
  byId("where").textContent = `Step ${at + 1} of ${map.steps}${cut}`;
  byId("status").textContent = frame.status;
  byId("events").textContent = frame.events.join(" ");

  const holders = Array.from({ length: map.blocks }, () => []);
  for (const seq of frame.seqs) {
    seq.table.forEach((block, place) => block === DROPPED || holders[block].push({ seq, place }));
  }
  byId("blocks").replaceChildren();
  byId("tables").replaceChildren();
  const cells = holders.map((some, block) => drawBlock(block, some, frame.kept.includes(block), map.size));
  for (const seq of frame.seqs) drawTable(seq, holders, cells);
}

function show(step) {
  slider.valueAsNumber = step;
  draw();
}

// The first step with the most sequences, and among those the most events.
function busiest(frames) {
  const busier = (a, b) => (a.seqs.length - b.seqs.length || a.events.length - b.events.length) > 0;
  return frames.reduce((best, frame, at) => (busier(frame, frames[best]) ? at : best), 0);
}

function openRun() {
  const { frames } = maps[byId("run").selectedIndex];
  slider.max = frames.length - 1;
  show(steered ? slider.valueAsNumber : busiest(frames));
}

const atEnd = () => slider.value === slider.max;

function pause() {
  clearInterval(player);
  player = null;
  byId("play").textContent = "Play";
}

function play() {
  steered = true;
  if (atEnd()) show(0);
  byId("play").textContent = "Pause";
  player = setInterval(() => {
    show(slider.valueAsNumber + 1);
    if (atEnd()) pause();
  }, STEP_MS);
}

function move(steps) {
  steered = true;
  pause();
  show(slider.valueAsNumber + steps);
}

for (const map of maps) add(byId("run"), "option", "", map.label);
byId("run").onchange = openRun;
byId("play").onclick = () => (player === null ? play() : pause());
byId("back").onclick = () => move(-1);
byId("next").onclick = () => move(1);
slider.oninput = () => move(0);
openRun();
