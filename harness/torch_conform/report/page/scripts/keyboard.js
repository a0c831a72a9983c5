// "/" goes to the search. The map is one stop of Tab, and the arrow keys move within it.
import { byId } from "dom";

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  byId("search").focus();
});

byId("map").addEventListener("keydown", (event) => {
  const from = event.target.closest("td, th");
  const row = [...from.parentNode.cells];
  const column = [...byId("map").querySelectorAll("tbody tr:not(.reasons)")].map(
    (each) => each.cells[from.cellIndex],
  );
  const [line, step] =
    { ArrowLeft: [row, -1], ArrowRight: [row, 1], ArrowUp: [column, -1], ArrowDown: [column, 1] }[
      event.key
    ] ?? [];
  if (!line || event.altKey || event.metaKey) return;
  event.preventDefault();
  const linked = line.filter((cell) => cell.querySelector("a"));
  const next = linked[linked.indexOf(from) + step]?.querySelector("a");
  if (!next) return;
  [event.target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
});
