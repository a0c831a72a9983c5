"use strict";
// Text from tests reaches the page only through `append`, which never reads it as markup.
const PAGE = 100;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const texts = data.texts;
const tests = data.rows.map(
  ([head, name, status, expected, reason, remarks, op, dtype, bound, cause, detail]) => ({
    id: head ? `${texts[head]}::${name}` : name,
    status: texts[status],
    expected,
    reason: texts[reason],
    remarks: texts[remarks],
    op: texts[op],
    dtype: texts[dtype],
    bound,
    cause,
    detail: texts[detail],
  }),
);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function verdictOf(test) {
  if (test.status === "not_run") return "missing";
  if (!test.expected) return "unexpected";
  return { pass: "passed", skip: "skipped" }[test.status] ?? "known";
}

// The list of tests

let narrowing = null;
let found = [];
let shown = 0;

function narrow(label, keeps) {
  narrowing = keeps;
  byId("narrowed").textContent = `Only ${label} ✕`;
  byId("search").value = "";
  byId("show").value = tests.some((test) => keeps(test) && !test.expected) ? "unexpected" : "all";
  findTests();
  byId("list").firstChild?.setAttribute("open", "");
  byId("tests").scrollIntoView();
}

function findTests() {
  const show = byId("show").value;
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const hasWords = (test) => {
    test.searched ??= `${test.id} ${test.reason} ${test.remarks}`.toLowerCase();
    return words.every((word) => test.searched.includes(word));
  };
  found = tests.filter(
    (test) =>
      (show === "all" || show === test.status || show === verdictOf(test)) &&
      (!narrowing || narrowing(test)) &&
      (!words.length || hasWords(test)),
  );
  byId("narrowed").hidden = !narrowing;
  byId("found").textContent = `${found.length.toLocaleString("en")} of ${tests.length.toLocaleString("en")}`;
  byId("list").replaceChildren();
  shown = 0;
  showMore();
}

function showMore() {
  byId("list").append(...found.slice(shown, (shown += PAGE)).map(testRow));
  byId("more").hidden = shown >= found.length;
}

function testRow(test) {
  const verdict = verdictOf(test);
  const sign = { unexpected: "✗", known: "K", passed: "✓", skipped: "–", missing: "?" }[verdict];
  const quoted = `'${test.id.replaceAll("'", "'\\''")}'`;
  const commands = [`${data.command} ${quoted}`];
  if (test.op && test.reason && test.status !== "skip") {
    commands.push(`torch-conform repro THIS_FOLDER ${quoted}`);
  }
  const bound = test.bound ? `used at most ${percent(test.bound)} of its error bound` : "";
  return element(
    "details",
    { className: verdict },
    element(
      "summary",
      {},
      element("b", {}, `${sign} ${test.status}`),
      element("code", {}, test.id),
      element("span", {}, test.reason),
    ),
    element("p", { className: "quiet" }, [test.remarks, bound].filter(Boolean).join("; ")),
    element("pre", {}, commands.join("\n")),
    test.detail && element("pre", {}, test.detail),
  );
}

function percent(share) {
  return `${Math.round(100 * share)}%`;
}

// The map of operators by dtype

const operators = new Map();
for (const test of tests.filter((test) => test.op)) {
  if (!operators.has(test.op)) {
    operators.set(test.op, { name: test.op, cells: new Map(), unexpected: 0, bound: 0 });
  }
  const operator = operators.get(test.op);
  const counts = operator.cells.get(test.dtype) ?? {};
  const verdict = verdictOf(test);
  operator.cells.set(test.dtype, { ...counts, [verdict]: (counts[verdict] ?? 0) + 1 });
  operator.unexpected += verdict === "unexpected";
  if (test.status === "pass") operator.bound = Math.max(operator.bound, test.bound);
}
const dtypes = [...data.dtypes, ""].filter((dtype) =>
  [...operators.values()].some((operator) => operator.cells.has(dtype)),
);

function cell(operator, dtype) {
  const counts = operator.cells.get(dtype);
  if (!counts) return element("td", {});
  const signs = { unexpected: `✗${counts.unexpected}`, missing: "?", known: "K", passed: "✓", skipped: "–" };
  const worst = Object.keys(signs).find((verdict) => counts[verdict]);
  const title = Object.entries(counts).map(([verdict, count]) => `${count} ${verdict}`).join(", ");
  const onclick = () =>
    narrow(`${operator.name} ${dtype}`, (test) => test.op === operator.name && test.dtype === dtype);
  return element("td", { className: worst }, element("button", { title, onclick }, signs[worst]));
}

function drawMap() {
  const byName = (a, b) => (a.name < b.name ? -1 : 1);
  const order = {
    failures: (a, b) => b.unexpected - a.unexpected || byName(a, b),
    bound: (a, b) => b.bound - a.bound || byName(a, b),
    name: byName,
  }[byId("operator-order").value];
  const wanted = byId("operator-search").value.trim().toLowerCase();
  const rows = [...operators.values()]
    .filter((operator) => operator.name.toLowerCase().includes(wanted))
    .sort(order)
    .map((operator) =>
      element(
        "tr",
        {},
        element("th", { scope: "row" }, operator.name),
        ...dtypes.map((dtype) => cell(operator, dtype)),
        element("td", {}, element("meter", { value: operator.bound }), percent(operator.bound)),
      ),
    );
  const heads = ["operator", ...dtypes.map((dtype) => dtype || "other"), "bound used, at most"];
  const head = element("tr", {}, ...heads.map((text) => element("th", { scope: "col" }, text)));
  byId("map").replaceChildren(head, ...rows);
}

for (const button of document.querySelectorAll("[data-cause]")) {
  const number = Number(button.dataset.cause);
  button.onclick = () => narrow(`cause ${number}`, (test) => test.cause === number);
}
byId("narrowed").onclick = () => {
  narrowing = null;
  findTests();
};
byId("search").oninput = byId("show").onchange = findTests;
byId("more").onclick = showMore;
byId("operator-search").oninput = byId("operator-order").onchange = drawMap;
byId("show").value = tests.some((test) => verdictOf(test) === "unexpected") ? "unexpected" : "all";
byId("operators").hidden = !operators.size;
byId("tests").hidden = !tests.length;
drawMap();
findTests();
