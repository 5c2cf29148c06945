"use strict";
const collator = new Intl.Collator(undefined, { numeric: true });

// Undefined values go last in both directions.
function sortBy(head) {
  const body = head.closest("table").tBodies[0];
  const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const numeric = head.classList.contains("n");
  const key = (row) => {
    const cell = row.cells[head.cellIndex];
    return numeric ? parseFloat(cell.dataset.order) : cell.textContent;
  };
  const compare = numeric
    ? (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0
    : (a, b) => sign * collator.compare(a, b);
  for (const other of head.parentElement.cells) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  body.append(...[...body.rows].sort((a, b) => compare(key(a), key(b))));
}

for (const head of document.querySelectorAll("th")) head.addEventListener("click", () => sortBy(head));

for (const box of document.querySelectorAll("input[type=search]")) {
  box.addEventListener("input", () => {
    const wanted = box.value.trim().toLowerCase();
    for (const row of box.parentElement.querySelectorAll("tbody tr")) {
      row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
    }
  });
}
