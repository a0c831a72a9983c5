// The list of tests.
import { commandsOf } from "commands";
import { dtypesOf, entries, hasFailed, marks, percent, tests, texts, times } from "data";
import { byId, element, number, offerMore } from "dom";
import { FILTERS, selected, valueOf } from "filters";
import { get, getAll, set, watch } from "store";

const FIRST_ROWS = 25;
const WITHOUT_A_CONTROL = ["op", "cause", "entry", "reason", "kernel", "file"];
/** What starts afresh when a filter changes. */
export const UNFOLDED = { test: null, rows: null };

let rows = [];

function draw() {
  const found = selected();
  const opened = getAll("test");
  const shown = Number(get("rows")) || FIRST_ROWS;
  rows = found
    .filter((test, index) => index < shown || opened.includes(test.id))
    .map((test) => [test, rowOf(test)]);
  byId("list").replaceChildren(...rows.map(([, row]) => row));
  byId("found").textContent = `${number(found.length)} of ${number(tests.length)}`;
  byId("narrowed").replaceChildren(...WITHOUT_A_CONTROL.filter(get).map(chipOf));
  byId("clear").hidden = !FILTERS.some((key) => !["", "all"].includes(valueOf(key)));
  offerMore(byId("more"), shown, found.length, (rows) => set({ rows, view: "tests" }));
  unfold();
}

function unfold() {
  const opened = getAll("test");
  for (const [test, row] of rows) {
    row.open = opened.includes(test.id);
    if (row.open && row.children.length === 1) row.append(bodyOf(test));
  }
}

function chipOf(key) {
  const label = key === "entry" ? entries[get(key)]?.reason : `${key} ${get(key)}`;
  const onclick = () => {
    set({ ...UNFOLDED, [key]: null });
    byId("search").focus();
  };
  return element("button", { onclick }, `Only ${label} ✕`);
}

function rowOf(test) {
  const onclick = (event) => {
    if (event.target.closest("a")) return;
    event.preventDefault(); // the store decides what is open
    const others = getAll("test").filter((id) => id !== test.id);
    set({ view: "tests", test: getAll("test").includes(test.id) ? others : [...others, test.id] });
  };
  const fellBack = test.fallbacks.map((index) => texts[index]).join(", ");
  const summary = element(
    "summary",
    { onclick },
    element("b", { className: test.mark }, `${marks[test.mark][0]} ${test.status}`),
    element("code", {}, test.id),
    test.reason && element("span", {}, texts[test.reason]),
    fellBack && element("span", { className: "fallback" }, `fell back to the CPU: ${fellBack}`),
    ...test.entries.map((index) => lineOf(entries[index], test)),
  );
  return element("details", {}, summary);
}

function lineOf({ kind, reason, owner, link, expires }, test) {
  // Any other scheme could run code.
  const ticket = /^https?:\/\//i.test(link)
    ? element("a", { href: link, rel: "noreferrer" }, link)
    : link;
  const parts = [owner && `owner: ${owner}`, ticket, expires && `until ${expires}`].filter(Boolean);
  return element(
    "span",
    { className: "known" },
    `${test.mark === "unexpected" && hasFailed(test) ? "not excused by" : kind}: ${reason}`,
    ...parts.flatMap((part) => [" · ", part]),
  );
}

function bodyOf(test) {
  const bound = hasFailed(test)
    ? `Its error is ${times(test.bound)} times its bound.`
    : `It used at most ${percent(test.bound)} of its error bound.`;
  const kernels = test.kernels.map((index) => texts[index]).join(", ");
  return element(
    "div",
    {},
    test.bound && element("p", { className: hasFailed(test) ? "unexpected" : "quiet" }, bound),
    test.remarks && element("p", {}, texts[test.remarks]),
    ...commandsOf(test),
    test.detail.length && element("pre", {}, test.detail.map((index) => texts[index]).join("\n")),
    kernels && element("p", { className: "quiet" }, `Kernels reached: ${kernels}`),
  );
}

byId("dtype").append(...dtypesOf(tests).map((dtype) => new Option(dtype)));
byId("tests").hidden = !tests.length;
watch([...FILTERS, "rows", "folder"], draw);
// An address may name a test that is further down than the rows drawn.
watch(["test"], () =>
  getAll("test").every((id) => rows.some(([test]) => test.id === id)) ? unfold() : draw(),
);
