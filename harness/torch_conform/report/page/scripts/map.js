// The map of operators by dtype.
import { dtypes, dtypesOf, hasFailed, marks, percent, tests, texts, times } from "data";
import { byId, element, number, offerMore } from "dom";
import { FILTERS, kept } from "filters";
import { UNFOLDED } from "list";
import { matcher, operatorIn } from "search";
import { address, get, set, watch } from "store";

const FIRST_ROWS = 12;
const MOST_REASONS = 4;
const APPLIED = ["suite", "owner", "fallback"];
const WORST_FIRST = Object.keys(marks);
const byName = (a, b) => (a.name < b.name ? -1 : 1);
const ORDERS = {
  bound: (a, b) => b.excess - a.excess || b.bound - a.bound || byName(a, b),
  name: byName,
};
const worstFirst = (a, b) =>
  a.severity - b.severity || b.counts[a.severity] - a.counts[a.severity] || byName(a, b);

function operatorsOf(tests) {
  const byOperator = Map.groupBy(
    tests.filter((test) => test.op),
    (test) => test.op,
  );
  return [...byOperator].map(([name, tests]) => {
    const counts = countsOf(tests);
    const most = (tests) => tests.reduce((most, test) => Math.max(most, test.bound), 0);
    const failures = tests.filter(hasFailed);
    const bound = most(tests.filter((test) => test.status === "pass"));
    return {
      name,
      tests,
      counts,
      failures,
      bound,
      severity: counts.findIndex(Boolean),
      excess: most(failures),
    };
  });
}

function countsOf(tests) {
  const counts = WORST_FIRST.map(() => 0);
  for (const test of tests) counts[test.severity] += 1;
  return counts;
}

const shortName = (dtype) => dtypes[dtype] ?? dtype;

function linkTo(op, dtype, properties, text) {
  const cleared = FILTERS.filter((key) => !APPLIED.includes(key)).map((key) => [key, null]);
  const href = address({ ...Object.fromEntries(cleared), ...UNFOLDED, view: "tests", op, dtype });
  return element("a", { ...properties, href, tabIndex: -1 }, text);
}

function cellOf(operator, dtype) {
  const counts = countsOf(operator.tests.filter((test) => test.dtype === dtype));
  const found = WORST_FIRST.filter((_, index) => counts[index]);
  if (!found.length) return element("td", {});
  const [worst] = found;
  const title = found
    .map((mark) => `${counts[WORST_FIRST.indexOf(mark)]} ${marks[mark][1]}`)
    .join(", ");
  const besides = ["fallback", "skipped"]
    .filter((mark) => mark !== worst && found.includes(mark))
    .map((mark) => element("small", { className: mark }, marks[mark][0]));
  const signs = element("span", {}, `${marks[worst][0]}${counts[0] || ""}`, ...besides);
  const ariaLabel = `${operator.name}, ${dtype}: ${title}`;
  return element(
    "td",
    { className: worst },
    linkTo(operator.name, dtype, { title, ariaLabel }, signs),
  );
}

function boundOf({ failures, excess, bound }) {
  const mark = failures.some((test) => test.mark === "unexpected") ? "unexpected" : "known";
  const past = excess ? `${times(excess)} × its bound` : "fails";
  if (failures.length) return element("td", { className: `bound ${mark}` }, past);
  const used = bound ? [element("meter", { value: bound }), percent(bound)] : [];
  return element("td", { className: "bound" }, ...used);
}

function skipsOf(operator, colSpan) {
  const skips = operator.tests.filter((test) => test.status === "skip");
  const reasons = [...Map.groupBy(skips, (test) => test.reason)].map(([reason, tests]) => {
    const names = new Set(tests.map((test) => shortName(test.dtype)));
    return `${texts[reason]} (${tests.length} in ${[...names].join(", ")})`;
  });
  const rest = reasons.splice(MOST_REASONS).length;
  const text = `skipped: ${[...reasons, ...(rest ? [`${number(rest)} more reasons`] : [])].join(" · ")}`;
  return skips.length && element("tr", { className: "reasons" }, element("td", { colSpan }, text));
}

function draw() {
  const operators = operatorsOf(kept(APPLIED));
  const columns = dtypesOf(operators.flatMap((operator) => operator.tests));
  const rank = matcher(operatorIn(get("map.q").trim()));
  const found = operators
    .map((operator) => ({ ...operator, rank: rank([operator.name]) }))
    .filter((operator) => operator.rank)
    .sort((a, b) => b.rank - a.rank || (ORDERS[get("map.order")] ?? worstFirst)(a, b));
  const shown = Number(get("map.rows")) || FIRST_ROWS;
  const rows = found
    .slice(0, shown)
    .flatMap((operator) => [
      element(
        "tr",
        {},
        element("th", { scope: "row" }, linkTo(operator.name, null, {}, operator.name)),
        ...columns.map((dtype) => cellOf(operator, dtype)),
        boundOf(operator),
      ),
      skipsOf(operator, columns.length + 2),
    ]);
  const heads = ["operator", ...columns, "largest error"].map((title) =>
    element("th", { scope: "col", title }, shortName(title)),
  );
  byId("map").replaceChildren(
    element("thead", {}, element("tr", {}, ...heads)),
    element("tbody", {}, ...rows),
  );
  byId("map").style.setProperty("--columns", columns.length);
  byId("map").querySelector("a")?.removeAttribute("tabindex");
  offerMore(byId("more-operators"), shown, found.length, (rows) =>
    set({ "map.rows": rows, view: "operators" }),
  );
}

byId("operators").hidden = byId("to-operators").hidden = !tests.some((test) => test.op);
watch([...APPLIED, "map.q", "map.order", "map.rows"], draw);
