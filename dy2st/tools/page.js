"use strict";
// Light up all that shares a source line with what is pointed at. A click pins it.
const byLine = new Map();
const linesOf = (node) => (node ? node.dataset.at.split(" ") : []);
for (const node of document.querySelectorAll("[data-at]")) {
  for (const line of linesOf(node)) {
    if (!byLine.has(line)) byLine.set(line, []);
    byLine.get(line).push(node);
  }
}

const graph = document.querySelector(".graph");
let lit = [];
let pinned = null;

function light(node) {
  for (const old of lit) old.classList.remove("lit");
  lit = linesOf(node).flatMap((line) => byLine.get(line));
  for (const now of lit) now.classList.add("lit");
  if (graph && !graph.contains(node)) reveal(lit.find((one) => graph.contains(one)));
}

// Only the drawing scrolls: the page must stay still under the pointer.
function reveal(op) {
  if (!op) return;
  const pane = graph.getBoundingClientRect();
  const box = op.getBoundingClientRect();
  if (box.top < pane.top || box.bottom > Math.min(pane.bottom, innerHeight)) {
    graph.scrollBy({ top: box.top - pane.top - pane.height / 4 });
  }
}

const pointed = (event) => event.target.closest("[data-at]");
for (const type of ["mouseover", "focusin"]) {
  document.addEventListener(type, (event) => pinned || light(pointed(event)));
}
document.addEventListener("click", (event) => {
  pinned = pointed(event) === pinned ? null : pointed(event);
  light(pointed(event));
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") light((pinned = null));
});
