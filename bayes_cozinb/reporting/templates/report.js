"use strict";

// Click a heading to sort by it. Missing numbers go last either way.
for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
      if (a.dataset.key === undefined) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      return !a.dataset.key - !b.dataset.key || sign * (a.dataset.key - b.dataset.key);
    });
    body.append(...rows);
  });
}

for (const box of document.querySelectorAll(".table input")) {
  box.addEventListener("input", () => {
    const words = box.value.toLowerCase().split(/[\s,]+/);
    for (const row of box.parentNode.querySelectorAll("tbody tr")) {
      row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
    }
  });
}

// A link to a folded card unfolds it.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a.chip");
  const folded = link && document.getElementById(link.hash.slice(1)).closest("details");
  if (folded) folded.open = true;
});
