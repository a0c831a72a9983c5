// Searches the tables and lists that the page came with, and shows them a few rows at a time.
import { number, offerMore } from "dom";
import { matcher } from "search";
import { get, set, watch } from "store";

for (const listing of document.querySelectorAll("[data-listing]")) {
  const { listing: name, first } = listing.dataset;
  const [query, kind, count] = ["q", "is", "rows"].map((key) => `${name}.${key}`);
  const body = listing.querySelector("[data-rows]");
  const rows = [...body.children];
  const status = listing.querySelector(":scope > .controls [role=status]");

  watch([query, kind, count], () => {
    const rank = matcher(get(query));
    const found = rows
      .filter((row) => !get(kind) || row.dataset.kind === get(kind))
      .map((row) => [
        get(query) ? rank([...row.children].map((cell) => cell.textContent.trim())) : 1,
        row,
      ])
      .filter(([rank]) => rank)
      .sort(([a], [b]) => b - a)
      .map(([, row]) => row);
    const shown = Number(get(count)) || Number(first);
    found.forEach((row, index) => (row.hidden = index >= shown));
    body.replaceChildren(...found);
    body.classList.add("drawn");
    status?.replaceChildren(`${number(found.length)} of ${number(rows.length)}`);
    offerMore(listing.querySelector(":scope > .more"), shown, found.length, (rows) =>
      set({ [count]: rows, view: listing.closest("section").id }),
    );
  });
}
